-- Ordered jobs. A control's number is 0 if a failure halts its key.

local Ordered = extend(LineRule)
RULES.o = Ordered

function Ordered.halts(control)
  return control.number == 0
end
