/* What the text and the error output of a --via command reveal, above all if it runs ssh. */
#pragma once

#include "base/error.h"

/* Returns a label, for free(), with the destination of ssh, or else with the start of `command`. */
[[nodiscard]] char *via_command_format_label(const char *command);

/*
 * Appends the words of `command`, each for free(), to the array `*words` of length `*count`. As in
 * rsync's -e, quotes group words, and no other character is special.
 */
[[nodiscard]] struct error *via_command_split_words(const char *command, char ***words,
						    size_t *count);

/*
 * Returns a shell command, for free(), that logs in nowhere and exits 0 if the ssh in `command` has
 * a running ControlMaster. Returns nullptr unless `command` starts with a simple call of ssh.
 */
[[nodiscard]] char *via_command_format_master_check(const char *command);

/* Whether `error_output` shows that sshd has dropped a new connection, as it does under load. */
bool via_command_is_dropped_handshake(const char *error_output);

/* Whether `error_output` has a message of OpenSSH about a failed authentication. */
bool via_command_is_login_refusal(const char *error_output);
