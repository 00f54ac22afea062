"""Print SmolLM3's chat template with thinking off and tool calls kept: `smollm3_template.py FOLDER`.

Its own template drops an assistant's tool calls, so llama.cpp neither shows nor parses them.
"""

import sys
from pathlib import Path

SETTINGS = "{%- set enable_thinking = false -%}{%- set system_message = '' -%}"
CALLS = (
    "{%- for c in message.tool_calls or [] %}"
    """{{- '<tool_call>\\n{"name": "' + c.function.name + '", "arguments": ' }}"""
    "{{- c.function.arguments | tojson }}{{- '}\\n</tool_call>' }}{%- endfor %}"
)
END_OF_REPLY = ' + "<|im_end|>\\n" -}}\n        {% endgeneration %}'

template = Path(sys.argv[1], "chat_template.jinja").read_text(encoding="utf-8")
if END_OF_REPLY not in template:
    sys.exit("The model's template has changed, so this script can't add tool calls to it.")
template = template.replace(END_OF_REPLY, " -}}" + CALLS + '{{- "<|im_end|>\\n" -}}')
print(SETTINGS + template.replace("{% generation %}", ""), end="")
