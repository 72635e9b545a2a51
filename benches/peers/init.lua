-- Loads the gate once, before the worker starts, with room for the JIT compiler to keep every trace.
-- luacheck: std ngx_lua
require("jit.opt").start("maxtrace=8000", "maxrecord=16000", "minstitch=3", "maxmcode=40960")
require("gate")
collectgarbage()
