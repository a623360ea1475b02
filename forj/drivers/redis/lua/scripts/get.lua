#!lua flags=no-writes
-- Read key-value entries, and the clock.
--
-- ARGV: keys
-- Returns: now, then each value or false

local found = {now}
for i, key in ipairs(ARGV) do found[i + 1] = get_entry(key) end
return found
