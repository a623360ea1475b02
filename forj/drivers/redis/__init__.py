"""The Redis store. Each call is one Lua script, which `scripts.py` assembles from `lua/`:

lua/scripts/    one file for each call
lua/lib/        what they share; `queue.lua` lists a queue's keys
lua/controls/   one file for each kind of control
"""
