#!lua flags=no-writes
-- Read notes, and the clock.
--
-- ARGV: names
-- Returns: now, then each text or false

local found = {now}
for i, name in ipairs(ARGV) do found[i + 1] = note(name) end
return found
