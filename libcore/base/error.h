/*
 * The one error type. A function that can fail returns a `struct error *`, which is nullptr on
 * success; if it has another result, it stores the error through a final `struct error **`.
 * Either way the caller owns the error, and releases it with free().
 */
#pragma once

#include "base/text.h"

/* What callers tell apart; the message has the details. */
enum error_code {
	ERROR_INVALID,     /* an argument, a name or data from a peer is malformed */
	ERROR_SYSTEM,      /* a system call, a library call or a command failed */
	ERROR_REFUSED,     /* a check here, or the peer, denied a well-formed request */
	ERROR_LIMIT,       /* a size, count or time limit was exceeded */
	ERROR_INTERRUPTED, /* a signal stopped the work */
	ERROR_REMOTE,      /* the failure occurred at a peer or on the path to it */
};

struct error {
	enum error_code code;
	char message[]; /* one line, unescaped: it may contain text from a peer */
};

[[nodiscard]] struct error *error_create(enum error_code code, const char *format, ...)
	PRINTF_LIKE(2, 3);

/* Returns an ERROR_SYSTEM with the message "FORMATTED: strerror(number)". */
[[nodiscard]] struct error *error_create_from_errno(int number, const char *format, ...)
	PRINTF_LIKE(2, 3);

/*
 * Frees `cause`, and returns an error with its code and the message "FORMATTED: CAUSE". Returns
 * nullptr if `cause` is nullptr.
 */
[[nodiscard]] struct error *error_add_prefix(struct error *cause, const char *format, ...)
	PRINTF_LIKE(2, 3);

/* Returns a copy of `error`, or nullptr if `error` is nullptr. */
[[nodiscard]] struct error *error_copy(const struct error *error);

/* Moves `error` into `*first` if that is nullptr, and otherwise frees it. */
void error_keep_first(struct error **first, struct error *error);
