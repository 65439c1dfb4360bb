"""A report, and its forms: HTML, Markdown, JUnit and a webhook's message. Nothing here reads a store."""
