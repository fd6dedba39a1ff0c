"""The API's description in OpenAPI, which `document` derives from the route table.

A handler says which record its body is with `bodies.takes`. `shapes` adds each route's parameters and answer.
"""
