#!lua flags=allow-oom
-- Swap key-value entries, even on a full Redis.
--include lib/swapping.lua
