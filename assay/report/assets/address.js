// The address holds what the reader sees: the search, the filter, the order and the open model.
// So a link can be shared, and a reload loses nothing.

const VIEW_KEYS = ["q", "show", "sort", "model"];
// A browser keeps only some dozens of steps.
const MOST_STEPS = 20;

function viewIn(hash) {
  const stated = new URLSearchParams(hash.slice(1));
  return Object.fromEntries(VIEW_KEYS.map((key) => [key, stated.get(key) || null]));
}

/**
 * Calls `render(view)` whenever the view changes. Only opening a model adds a step to the browser's history,
 * and closing the panel takes those steps back. Each step's `depth` says how many there are.
 */
function followAddress(render) {
  let view = viewIn(location.hash);
  let { depth = 0, rows = 0 } = history.state ?? {};
  let isClosing = false;

  function write(method) {
    const hash = String(new URLSearchParams(Object.entries(view).filter(([, value]) => value)));
    try {
      history[method]({ depth, rows }, "", location.href.split("#")[0] + (hash && `#${hash}`));
    } catch {
      depth = 0; // A sandboxed frame has no history of its own, and Safari limits how often it may change.
    }
  }

  function change(changes, method = "replaceState") {
    view = { ...view, ...changes };
    if (!isClosing) write(method);
    render(view);
  }

  function open(model) {
    if (isClosing || depth === MOST_STEPS) return change({ model });
    depth += 1;
    change({ model }, "pushState");
  }

  function close() {
    if (isClosing) return change({ model: null });
    isClosing = depth > 0;
    change({ model: null });
    if (isClosing) history.go(-depth);
  }

  addEventListener("popstate", ({ state }) => {
    if (isClosing) {
      // Going back takes a moment, in which the reader may have gone on.
      const { model } = view;
      [isClosing, depth, view] = [false, 0, { ...view, model: null }];
      write("replaceState");
      return model && open(model);
    }
    view = viewIn(location.hash);
    // A step with no state is one that the reader has just typed.
    depth = state?.depth ?? (view.model ? depth + 1 : 0);
    change({});
  });

  return {
    change,
    open,
    close,
    start: () => change({}),
    /** How many rows the table had drawn, so that a reload can scroll to the same place. */
    rowsDrawn: rows,
    noteRows(count) {
      if (count === rows) return;
      rows = count;
      if (!isClosing) write("replaceState");
    },
  };
}
