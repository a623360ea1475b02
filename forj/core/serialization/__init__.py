"""How payloads, results and messages' bodies become JSON, and come back unchanged.

Start at `codec`. It uses the rest:

    sidecar, marks, binary  the stored form, and what it adds to JSON
    quick_check, scan       measuring a value before it is written
    repair, compare         correcting pydantic's JSON, and proving the round trip
    reader                  decoding what pydantic cannot read as it stands
    shapes, members         walking a type, and walking a value

`json_schema` describes a type for `forj.lock`, and `canonical` gives the keys of limits their form.
`dropped_keys` tells an operator which keys of a value its type has ignored.

This file imports nothing, so that reading a sidecar does not load pydantic.
"""
