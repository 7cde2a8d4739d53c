/* The sink back end that runs a command for one pipe. It must read all of its input and exit 0. */
#pragma once

#include "endpoint/sink_context.h"

constexpr char UNREAD_INPUT_REASON[] = "the command exited before reading all of its input "
				       "(append '&& cat >/dev/null' to discard the rest)";

/*
 * Either `shell_command` or `arguments` is nullptr; the other must outlive the sink. If the pipe
 * accepts replies, the command's stdout and stderr are offered as pipes through `port`.
 */
struct sink *sink_command_create(struct sink_context *context, const char *shell_command,
				 char *const *arguments, struct port *port);
