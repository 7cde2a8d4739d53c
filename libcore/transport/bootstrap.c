#include "transport/bootstrap.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

constexpr size_t MAX_MARKER_SIZE = 64;

static_assert(BOOTSTRAP_HEARTBEAT_INTERVAL_NS == SECOND, "script_with_input has the number");

/*
 * $1 is the command, with the escapes of printf. sshd has made the script the leader of a process
 * group, so -$$ is the script and the command; where it has not, that names no process.
 */
#define READ_TOKEN                                                                                 \
	"if [ -t 0 ]; then echo \"ssh must not allocate a terminal (-T)\" >&2; exit 1; fi; "       \
	"read -r token || { echo \"ssh must forward stdin (no -n)\" >&2; exit 1; }; "              \
	"script=$(printf %b \"$1\"); "

/* Below level 1, bash reads ~/.bashrc as it does for ssh. */
#define RUN_COMMAND "SHLVL=0 \"${SHELL:-sh}\" -c \"$script\" 3>&-; status=$?; "

/* clang-format off */
static const char script_without_input[] =
	READ_TOKEN
	"echo $token start; "
	"exec 3<&0 </dev/null; "
	/* The end of stdin is the loss of the connection. */
	"{ "
		"trap \"\" PIPE; "
		"while read -r ping; do echo $token alive; done; "
		"trap \"\" TERM; kill -TERM -$$; sleep 2; kill -KILL -$$; "
	"} <&3 2>/dev/null & "
	RUN_COMMAND
	"exec 2>/dev/null; kill $!; "
	"echo $token exit $status";

static const char script_with_input[] =
	READ_TOKEN
	"if command -v vpipe-fanout >/dev/null; then "
		"echo $token agent; "
		"exec vpipe-fanout --agent -- \"$script\"; "
	"fi; "
	"echo $token start; "
	"exec 3>&1; "
	/* Here the end of stdin is that of the data, so only a failed write shows the loss. */
	"{ "
		"trap \"\" PIPE; trap \"kill \\$!; exit\" TERM; "
		"while echo $token alive; do sleep 1 >/dev/null 3>&- & wait $! || exit; done; "
		"kill -KILL -$$; "
	"} 2>/dev/null & "
	/* For the same reason, the end of file is withheld until a write has succeeded. */
	"{ "
		"cat && type=received || type=alive; "
		"trap \"\" PIPE; echo $token $type >&3 || kill -KILL -$$; "
	"} 2>/dev/null | { "
		RUN_COMMAND
		"[ $status != 0 ] || "
			"[ $( (dd bs=1 count=1 2>/dev/null || echo) | wc -c) = 0 ] || "
			"echo $token unread; "
		"echo $token exit $status; "
	"}; "
	"exec 2>/dev/null; kill $!; exit 0";
/* clang-format on */

/*
 * Returns `text`, which has no newline, as one word for free(). Even between single quotes, fish
 * interprets a backslash and csh an exclamation mark, so those are escaped outside the quotes.
 */
static char *quote_word(const char *text)
{
	char *word = memory_allocate_zeroed(strlen(text) + 1, sizeof("'\\!'")), *end = word;

	*end++ = '\'';
	for (; *text; text++)
		if (strchr("'\\!", *text))
			end = stpcpy(end, (const char[]){ '\'', '\\', *text, '\'', '\0' });
		else
			*end++ = *text;
	*end = '\'';
	return word;
}

/* No way to quote a newline works in every shell. The result is for free(). */
static char *escape_for_printf(const char *text)
{
	char *escaped = memory_allocate_zeroed(strlen(text) + 1, 2), *end = escaped;

	for (; *text; text++)
		if (*text == '\n' || *text == '\\')
			end = stpcpy(end, *text == '\n' ? "\\n" : "\\\\");
		else
			*end++ = *text;
	return escaped;
}

char *bootstrap_format_command(const char *command, bool has_input)
{
	char *escaped = escape_for_printf(command), *argument = quote_word(escaped);
	char *script = quote_word(has_input ? script_with_input : script_without_input);
	char *line = text_format("exec sh -c %s sh %s", script, argument);

	free(script);
	free(argument);
	free(escaped);
	return line;
}

/* `text` follows the token. The type "alive" has no effect beyond its arrival. */
static void handle_marker(struct bootstrap_parser *parser, const uint8_t *text, size_t length)
{
	char *type = text_copy_prefix((const char *)text, length);
	const char *status = text_skip_prefix(type, " exit ");

	if (parser->state == BOOTSTRAP_STARTING && strcmp(type, " agent") == 0)
		parser->state = BOOTSTRAP_AGENT;
	if (parser->state == BOOTSTRAP_STARTING && strcmp(type, " start") == 0)
		parser->state = BOOTSTRAP_RUNNING;
	if (parser->state == BOOTSTRAP_RUNNING && status) {
		parser->state = BOOTSTRAP_EXITED;
		parser->exit_status = (int)MIN(strtoul(status, nullptr, 10), UINT8_MAX);
	}
	parser->has_unread_input |= strcmp(type, " unread") == 0;
	parser->has_received_input |= strcmp(type, " received") == 0;
	free(type);
}

struct slice bootstrap_parse_output(struct bootstrap_parser *parser, struct slice data)
{
	struct slice *pending = &parser->pending, output = {};
	size_t token_length = strlen(parser->token.text);

	slice_append(pending, data, MAX_MARKER_SIZE);
	while (pending->size > 0) {
		const uint8_t *end = pending->data + pending->size;
		const uint8_t *marker =
			memmem(pending->data, pending->size, parser->token.text, token_length);
		/* Without a token, one may still start in the last bytes of the last line. */
		const uint8_t *start = marker ? marker : end - MIN(pending->size, token_length - 1);
		size_t size = MIN((size_t)(end - start), MAX_MARKER_SIZE);
		const uint8_t *newline =
			marker ? memchr(start, '\n', size) : memrchr(start, '\n', size);
		bool is_output = marker ? !newline && size == MAX_MARKER_SIZE : newline != nullptr;

		if (is_output)
			start = marker ? marker + token_length : newline + 1;
		slice_append(&output, slice_split(pending, (size_t)(start - pending->data)), 0);
		if (is_output)
			continue;
		if (!newline)
			break;
		handle_marker(parser, marker + token_length,
			      (size_t)(newline - marker) - token_length);
		slice_advance(pending, (size_t)(newline + 1 - marker));
	}
	slice_compact(pending);
	return output;
}

struct slice bootstrap_flush_output(struct bootstrap_parser *parser)
{
	struct slice output = parser->pending;

	parser->pending = (struct slice){};
	return output;
}
