-- Redis runs Lua 5.1, and lua/shelf.lua is put in front of the scripts that use it.
files["lua"] = {std = "lua51", read_globals = {"redis", "KEYS", "ARGV", "shelf"}}
files["lua/shelf.lua"] = {ignore = {"241/shelf"}}
