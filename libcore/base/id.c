#include "base/id.h"

#include <string.h>
#include <uuid.h>

struct id id_generate_random(void)
{
	struct id id;

	uuid_generate_random(id.bytes);
	return id;
}

struct id id_derive(const struct id *seed, uint64_t number)
{
	struct id id;

	uuid_generate_md5(id.bytes, seed->bytes, (const char *)&number, sizeof(number));
	return id;
}

struct id id_hash_text(const char *text)
{
	struct id id;

	uuid_generate_sha1(id.bytes, (struct id){}.bytes, text, strlen(text));
	return id;
}

bool id_parse(const char *text, struct id *id)
{
	return uuid_parse(text, id->bytes) == 0;
}

struct id_text id_format(const struct id *id)
{
	struct id_text formatted;

	uuid_unparse_lower(id->bytes, formatted.text);
	return formatted;
}

int id_compare(const struct id *a, const struct id *b)
{
	return memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

bool id_is_equal(const struct id *a, const struct id *b)
{
	return id_compare(a, b) == 0;
}

bool id_is_nil(const struct id *id)
{
	return uuid_is_null(id->bytes);
}
