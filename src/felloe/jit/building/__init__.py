"""The cold path: from a request to a linked file in the cache. A hit imports none of it.

`builder` joins the stages: `project` reads what the request names, `plan` works out the commands, and
`objects` and `linking` run those whose results the cache lacks.
"""
