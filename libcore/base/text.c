#define LIBBSD_NETBSD_VIS
#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <vis.h>

#include "base/memory.h"

char *text_copy(const char *text)
{
	return memory_check_allocation(strdup(text));
}

char *text_copy_prefix(const char *text, size_t length)
{
	return memory_check_allocation(strndup(text, length));
}

char *text_vformat(const char *format, va_list arguments)
{
	char *text;

	return memory_check_allocation(vasprintf(&text, format, arguments) < 0 ? nullptr : text);
}

char *text_format(const char *format, ...)
{
	return TEXT_FORMAT_VARARGS(format);
}

void text_append(char **text, const char *format, ...)
{
	char *suffix = TEXT_FORMAT_VARARGS(format);
	size_t length = strlen(*text), suffix_size = strlen(suffix) + 1;

	*text = memory_reallocate(*text, length + suffix_size, 1);
	memcpy(*text + length, suffix, suffix_size);
	free(suffix);
}

/* When out of memory, strvis() may succeed with empty output, and stravis() return freed memory. */
static char *escape_with_flags(const char *text, int extra_flags)
{
	char *escaped = memory_reallocate(nullptr, strlen(text) + 1, sizeof("\\377") - 1);
	int length = strvis(escaped, text, VIS_CSTYLE | VIS_OCTAL | VIS_TAB | VIS_NL | extra_flags);

	return memory_check_allocation(length > 0 || text[0] == '\0' ? escaped : nullptr);
}

char *text_escape_ascii(const char *text)
{
	return escape_with_flags(text, VIS_NOLOCALE);
}

char *text_escape(const char *text)
{
	/* vis(3) would not escape the bytes of an invalid multibyte sequence. */
	return mbstowcs(nullptr, text, 0) == (size_t)-1 ? text_escape_ascii(text)
							: escape_with_flags(text, 0);
}

const char *text_skip_prefix(const char *text, const char *prefix)
{
	size_t length = strlen(prefix);

	return strncmp(text, prefix, length) == 0 ? text + length : nullptr;
}

void text_update_if_nonempty(char **text, const char *value)
{
	if (!value || !value[0] || (*text && strcmp(*text, value) == 0))
		return;
	free(*text);
	*text = text_copy(value);
}

char *text_pop_line(char **text)
{
	bool ends_with_crlf = text_skip_prefix(*text + strcspn(*text, "\r\n"), "\r\n");
	char *line = strsep(text, "\r\n");

	if (ends_with_crlf)
		++*text;
	return line;
}
