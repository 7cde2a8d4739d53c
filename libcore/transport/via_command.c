#include "transport/via_command.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

constexpr int MAX_QUOTED_LENGTH = 40;

static const char SEPARATORS[] = " \t\n";
static const char SHELL_OPERATORS[] = ";&|<>()`\n";
static const char SSH_OPTIONS_WITH_VALUE[] = "BDEFIJLOPQRSWbceilmopw";

/* Returns the next word at `*position`, which it advances; "" at the end. The caller frees it. */
static char *read_word(const char **position)
{
	const char *start = *position + strspn(*position, SEPARATORS), *end = start;

	for (char quote = '\0'; *end && (quote || !strchr(SEPARATORS, *end)); end++)
		if (*end == quote)
			quote = '\0';
		else if (!quote && (*end == '"' || *end == '\''))
			quote = *end;
	*position = end;
	return text_copy_prefix(start, (size_t)(end - start));
}

/* Returns false if a quote has no match. */
static bool remove_quotes(char *word)
{
	char quote = '\0', *end = word;

	for (; *word; word++)
		if (*word == quote)
			quote = '\0';
		else if (!quote && (*word == '"' || *word == '\''))
			quote = *word;
		else
			*end++ = *word;
	*end = '\0';
	return !quote;
}

struct error *via_command_split_words(const char *command, char ***words, size_t *count)
{
	while (command[strspn(command, SEPARATORS)]) {
		char *word = read_word(&command);

		ARRAY_APPEND(*words, *count, word);
		if (!remove_quotes(word))
			return error_create(ERROR_INVALID, "a quote is not closed");
	}
	return *count > 0 ? nullptr : error_create(ERROR_INVALID, "the command is missing");
}

/* Advances `*position` past the options of ssh that start there. */
static void skip_ssh_options(const char **position)
{
	for (bool is_value_next = false;;) {
		const char *end = *position;
		char *word = read_word(&end);
		bool should_skip = is_value_next || word[0] == '-';

		is_value_next =
			!is_value_next && strcspn(word, SSH_OPTIONS_WITH_VALUE) + 1 == strlen(word);
		free(word);
		if (!should_skip)
			return;
		*position = end;
	}
}

/* Returns the end of the first word in `command` that names ssh, or else the end of `command`. */
static const char *find_ssh_arguments(const char *command)
{
	for (bool is_ssh = false; *command && !is_ssh;) {
		char *word = read_word(&command);

		is_ssh = strcmp(basename(word), "ssh") == 0;
		free(word);
	}
	return command;
}

/*
 * Returns the first operand in the arguments of ssh at `*position`, for free(); "" if there is
 * none. Advances `*position` to the remote command.
 */
static char *read_ssh_destination(const char **position)
{
	skip_ssh_options(position);
	char *destination = read_word(position);

	skip_ssh_options(position);
	return destination;
}

char *via_command_format_label(const char *command)
{
	const char *arguments = find_ssh_arguments(command);
	char *destination = read_ssh_destination(&arguments);
	int length = (int)MIN(strcspn(command, "\n"), (size_t)MAX_QUOTED_LENGTH);
	char *label = destination[0] ? text_format("%s over --via", destination)
				     : text_format("'%.*s%s' of --via", length, command,
						   command[length] ? "..." : "");

	free(destination);
	return label;
}

bool via_command_is_dropped_handshake(const char *error_output)
{
	/* A ProxyJump that fails for a reason of its own also ends in one of these two messages. */
	return (strstr(error_output, "_exchange_identification: ") ||
		strstr(error_output, "Connection closed by UNKNOWN")) &&
	       !strstr(error_output, "open failed") && !strstr(error_output, "ssh: ") &&
	       !via_command_is_login_refusal(error_output);
}

char *via_command_format_master_check(const char *command)
{
	const char *arguments = command;

	free(read_word(&arguments));
	const char *end = arguments;
	char *destination = read_ssh_destination(&end);
	/* No other program may run: neither a wrapper of ssh, nor one after an operator. */
	bool is_simple = destination[0] && arguments == find_ssh_arguments(command) &&
			 command + strcspn(command, SHELL_OPERATORS) >= end;

	free(destination);
	return is_simple ? text_format("%.*s -O check%.*s", (int)(arguments - command), command,
				       (int)(end - arguments), arguments)
			 : nullptr;
}

bool via_command_is_login_refusal(const char *error_output)
{
	static const char *const messages[] = {
		"Permission denied (publickey",
		"Permission denied (password",
		"Permission denied (keyboard-interactive",
		"Permission denied (gssapi",
		"Permission denied (hostbased",
		"Permission denied, please try again",
		"Too many authentication failures",
		"Host key verification failed",
	};

	for (size_t i = 0; i < COUNT_OF(messages); i++)
		if (strstr(error_output, messages[i]))
			return true;
	return false;
}
