#include "base/error.h"

#include <string.h>

#include "base/memory.h"

/* Takes ownership of `message`. */
static struct error *wrap_message(enum error_code code, char *message)
{
	size_t size = strlen(message) + 1;
	struct error *error = memory_allocate_zeroed(1, sizeof(*error) + size);

	error->code = code;
	memcpy(error->message, message, size);
	free(message);
	return error;
}

struct error *error_create(enum error_code code, const char *format, ...)
{
	return wrap_message(code, TEXT_FORMAT_VARARGS(format));
}

struct error *error_create_from_errno(int number, const char *format, ...)
{
	char *message = TEXT_FORMAT_VARARGS(format);

	text_append(&message, ": %s", strerror(number));
	return wrap_message(ERROR_SYSTEM, message);
}

struct error *error_add_prefix(struct error *cause, const char *format, ...)
{
	if (!cause)
		return nullptr;

	char *message = TEXT_FORMAT_VARARGS(format);
	enum error_code code = cause->code;

	text_append(&message, ": %s", cause->message);
	free(cause);
	return wrap_message(code, message);
}

struct error *error_copy(const struct error *error)
{
	return error ? wrap_message(error->code, text_copy(error->message)) : nullptr;
}

void error_keep_first(struct error **first, struct error *error)
{
	if (*first)
		free(error);
	else
		*first = error;
}
