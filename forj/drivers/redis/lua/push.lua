#!lua
-- Store new jobs. With no allow-oom flag, a full Redis refuses the script before it starts.
--
-- ARGV and the reply: see insert.lua
--include insert_fresh.lua
if insert_fresh(0) then return {} end

--include transitions.lua
--include controls.lua
--include insert.lua
return insert(0)
