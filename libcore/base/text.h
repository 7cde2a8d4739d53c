/* String helpers. A `char *` result is allocated, and the caller releases it with free(). */
#pragma once

#include <stdarg.h>
#include <stddef.h>

#define PRINTF_LIKE(format_index, arguments_index)                                                 \
	__attribute__((format(printf, format_index, arguments_index)))

constexpr char BYTE_ORDER_MARK[] = "\xef\xbb\xbf"; /* some editors start a file with it */

char *text_copy(const char *text);
char *text_copy_prefix(const char *text, size_t length);
char *text_format(const char *format, ...) PRINTF_LIKE(1, 2);
char *text_vformat(const char *format, va_list arguments) PRINTF_LIKE(1, 0);

/* In a variadic function: text_vformat() of `format` and the function's variable arguments. */
#define TEXT_FORMAT_VARARGS(format)                                                                \
	({                                                                                         \
		va_list varargs;                                                                   \
		va_start(varargs);                                                                 \
		char *formatted = text_vformat(format, varargs);                                   \
		va_end(varargs);                                                                   \
		formatted;                                                                         \
	})

/* Appends the formatted text to the allocated string `*text`, which may move. */
void text_append(char **text, const char *format, ...) PRINTF_LIKE(2, 3);

/* Sets `*text`, allocated or nullptr, to a copy of `value`, unless that is nullptr or empty. */
void text_update_if_nonempty(char **text, const char *value);

/* Makes `text` safe for a terminal: C escapes for backslash and what the locale cannot print. */
char *text_escape(const char *text);

/* As text_escape(), but escapes everything except printable ASCII. */
char *text_escape_ascii(const char *text);

/* Returns a pointer into `text` after `prefix`, or nullptr if `text` lacks that prefix. */
const char *text_skip_prefix(const char *text, const char *prefix);

/*
 * As strsep(), for the lines of a file that people edit: LF, CRLF or CR ends one. `*text` is
 * nullptr after the last.
 */
char *text_pop_line(char **text);
