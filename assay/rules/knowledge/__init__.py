"""KNOWLEDGE: open questions and evidence are about this request, and agree with it."""
