#!lua flags=allow-oom
-- Pause a tenant, or resume it.
--
-- ARGV: its key, as `TenantPause` has it; "pause" or "resume"
--include lib/controls.lua

stamp_format()
touch()
local key, keys = ARGV[1], {}
for other in string.gmatch(get_entry(PAUSED_TENANTS) or '', '%S+') do
  if other ~= key then keys[#keys + 1] = other end
end
if ARGV[2] == 'pause' then
  keys[#keys + 1] = key
else
  set_timer({text = key .. '=0'}, now)
  wake_workers()
end
set_entry(PAUSED_TENANTS, #keys > 0 and table.concat(keys, ' '), 0)
