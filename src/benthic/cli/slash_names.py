"""The chat's built-in `/commands`. Custom commands can't take these names, in `run` and ACP either."""

# Each command's arguments and purpose. `Commands._do_<name>` carries it out.
COMMANDS = {
    "undo": ("[force]", "Take back the last turn and its file changes"),
    "redo": ("[force]", "Bring back what /undo took"),
    "diff": ("[last]", "Show what this thread changed in files"),
    "continue": ("", "Go on with a turn that was interrupted"),
    "compact": ("[WHAT TO KEEP]", "Summarize the conversation to make room"),
    "context": ("", "Show what fills the model's window"),
    "cost": ("", "Show tokens and cost by agent"),
    "model": ("[NAME [URL]]", "Show or change the model"),
    "effort": ("[LEVEL]", "Show or change how hard the model reasons"),
    "mode": ("[NAME]", "Show or change what needs approval"),
    "jobs": ("[N|stop N|stop all]", "List background jobs, see one, or stop it"),
    "add-dir": ("[FOLDER]", "Treat another folder as part of the project"),
    "memory": ("[undo|pending|…]", "Show what is remembered, or change it"),
    "skills": ("[NAME]", "List the skills and subagents"),
    "hooks": ("", "List the hooks"),
    "mcp": ("[ACTION NAME]", "Show MCP servers; restart, login or logout one"),
    "threads": ("[ID]", "List this folder's threads, or switch to one"),
    "resume": ("[ID]", "Search this folder's threads, and switch to one"),
    "fork": ("[NEW]", "Go on in a copy of this thread"),
    "new": ("", "Start a new thread"),
    "help": ("", "List the commands and keys"),
    "exit": ("", "Leave"),
}
ALIASES = {"": "help", "?": "help", "quit": "exit", "clear": "new", "rewind": "undo"}
BUILT_IN_NAMES = {*COMMANDS, *ALIASES}
