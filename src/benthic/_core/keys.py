"""Every key that Benthic puts in a message's metadata. They are stored with threads, so none may change."""

from typing import Literal

# In `additional_kwargs`.
SOURCE = "lc_source"  # what made a message that no person or model wrote
SOURCE_DATA = "lc_data"
STEER = "benthic_steer"  # true on words that the user added to a turn that was under way
SAVED_TO = "lc_evicted_to"  # the file that holds a huge message's text
READ_PATH = "read_file_path"  # the file that an attachment came from
READ_MEDIA_TYPE = "read_file_media_type"
SKILL = "skill"  # the name and path of a pinned skill
INSTRUCTIONS = "benthic_instructions_v1"  # the folder whose instructions it holds, and their digest
TASK_EVENT = "deepagents_notification"  # what an async subagent reports
# The values of these two survive the merging of a streamed reply's chunks.
REASONED_BY = "benthic_reasoned_by"  # {model name: True}
CALL_EXTRAS = "benthic_call_extras"  # {model name: [[call id, position, extra_content as JSON], ...]}

# In a reply's `response_metadata`.
DECISIONS = "decisions"  # the kind of a person's decision on each call, by the call's id
PROMPT_DIGEST = "benthic_prompt_digest"  # of the prompt that the reply's thinking is signed for
SMALL_MODEL = "benthic_small_v1"  # the small profile's action and file list
ALLOWED_CALLS = "benthic_allowed"  # the ids of the calls that the command's policy lets run unasked
OUTSIDE_CALLS = "benthic_outside"  # the ids of those that reach outside the project
REFUSED_CALLS = "benthic_refused_v1"  # why plan mode or a hook refuses a call, by the call's id
HOOKED_CALLS = "benthic_hooks_v1"  # what else the command's hooks decided about a call, by its id
DISPATCHED = "benthic_dispatched"  # the ids of the calls that the model made through `call_tool`
SCRIPT_CALL = "benthic_script_call_v1"  # a digest of the call that a script made, before any edit

# In a tool result's `response_metadata`.
ERROR_CODE = "benthic_error"  # an ErrorCode
DECISION = "decision"  # the kind of decision that a person gave in place of running the call
USER_WORDS = "benthic_user_words"  # what that person wrote with their decision
SEEN = "benthic_seen_v1"  # the path and version of the file that was read or written
WORK = "benthic_work"  # the code that the call changed, and how its check went
JOBS = "benthic_jobs_v1"  # the jobs that it reports on, and whether each runs; a notice has it too
SCRIPT_RESULT = "benthic_script_result_v1"  # it goes to a script, as "text", "data" or "unknown"
SYNTAX_ERROR = "syntax_error"
FAILURES = "failures"  # how often running this very call has failed
BAD_REPLIES = "bad_replies"  # how many replies running were malformed

# In any message's `response_metadata`, in a request only: the prompt will stay as it is up to here.
CACHE_POINT = "benthic_cache_point"

# In a content block, in place of `base64`: the digest of the file that holds the bytes.
BLOB = "deepagents_blob"

# Why a tool call failed. Code acts on this, and never on the wording of an error.
ErrorCode = Literal["failed", "not_found", "denied", "rejected", "invalid_arguments"]
