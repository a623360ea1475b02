#!lua flags=allow-oom
--include swapping.lua
