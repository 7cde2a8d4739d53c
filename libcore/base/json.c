#include "base/json.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"

constexpr size_t TIMESTAMP_DIGITS = 16; /* microseconds since 1970 */

json_t *json_from_text(const char *text)
{
	json_t *value = json_string(text);

	if (!value) {
		char *escaped = text_escape_ascii(text);

		value = memory_check_allocation(json_string(escaped));
		free(escaped);
	}
	return value;
}

json_t *json_from_count(uint64_t count)
{
	return count <= INT64_MAX ? json_integer((json_int_t)count) : json_real((double)count);
}

json_t *json_from_duration(uint64_t duration_ns)
{
	uint64_t microseconds = duration_ns / MICROSECOND;

	return json_real((double)microseconds / 1e6);
}

json_t *json_create_object(void)
{
	return memory_check_allocation(json_object());
}

json_t *json_append_object(json_t *object, const char *key)
{
	json_t *item = json_object();

	if (!json_object_get(object, key))
		json_set_member(object, key, json_array());
	if (json_array_append_new(json_object_get(object, key), item) != 0)
		memory_exit_exhausted();
	return item;
}

void json_set_member(json_t *object, const char *key, json_t *value)
{
	if (json_object_set_new_nocheck(object, key, value) != 0)
		memory_exit_exhausted();
}

char *json_to_text(const json_t *value, size_t flags)
{
	/* DEL is the only control character that Jansson does not escape. */
	static const char escaped_delete[] = "\\u007f";
	char *text = memory_check_allocation(json_dumps(value, flags | JSON_ENSURE_ASCII));

	if (!strchr(text, '\177'))
		return text;

	char *printable = memory_allocate_zeroed(strlen(text), sizeof(escaped_delete));
	char *end = printable;

	for (const char *next = text; *next; next++)
		if (*next == '\177')
			end = stpcpy(end, escaped_delete);
		else
			*end++ = *next;
	free(text);
	return printable;
}

void json_write_value(json_t *value, size_t flags, const char *suffix, FILE *out)
{
	char *text =
		json_to_text(value, flags | JSON_COMPACT | JSON_REAL_PRECISION(TIMESTAMP_DIGITS));

	fprintf(out, "%s%s", text, suffix);
	free(text);
	json_decref(value);
}
