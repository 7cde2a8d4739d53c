#include "os/text_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"

int text_file_read(struct text_file *file, const char *path, size_t max_size)
{
	/* Neither a reallocation nor stdio may leave a copy of a secret. */
	*file = (struct text_file){ .bytes = memory_reallocate(nullptr, max_size + 2, 1),
				    .max_size = max_size };
	FILE *stream = fopen(path, "re");

	if (!stream)
		return errno;
	setvbuf(stream, nullptr, _IONBF, 0);
	file->size = fread(file->bytes, 1, max_size + 1, stream);
	file->bytes[file->size] = '\0';
	int error = ferror(stream) || fstat(fileno(stream), &file->status) < 0 ? errno : 0;

	fclose(stream);
	return error;
}

/* Modifies `text`. */
static size_t count_lines(char *text)
{
	size_t line_count = 0;

	for (; text; line_count++)
		text_pop_line(&text);
	return line_count;
}

char *text_file_decode(struct text_file *file, struct error **error)
{
	if (strlen(file->bytes) < file->size)
		*error = error_create(ERROR_INVALID,
				      "the file is binary, or text in UTF-16 (line %zu has a NUL)",
				      count_lines(file->bytes));
	else if (file->size > file->max_size)
		*error = error_create(ERROR_INVALID, "the file exceeds the limit of %s",
				      units_format_size(file->max_size).text);
	else
		return text_file_skip_byte_order_mark(file->bytes);
	return nullptr;
}

char *text_file_skip_byte_order_mark(char *text)
{
	return text_skip_prefix(text, BYTE_ORDER_MARK) ? text + strlen(BYTE_ORDER_MARK) : text;
}
