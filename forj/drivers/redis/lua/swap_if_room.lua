#!lua
-- swap.lua, which a full Redis refuses before it starts.
--include swapping.lua
