# A JSON patch for every pod.
- op: add
  path: /spec/template/spec/automountServiceAccountToken
  value: false
- op: add
  path: /spec/template/spec/enableServiceLinks
  value: false
# The pause container then reaps the sandboxes of a worker that died.
- op: add
  path: /spec/template/spec/shareProcessNamespace
  value: true
- op: add
  path: /spec/template/spec/securityContext
  value: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
- op: add
  path: /spec/template/spec/containers/0/securityContext
  value: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
