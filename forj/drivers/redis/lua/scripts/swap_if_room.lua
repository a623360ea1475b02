#!lua
-- swap.lua, which a full Redis refuses before it starts.
--include lib/swapping.lua
