#include "link/forwarding.h"

#include <string.h>

#include "base/memory.h"
#include "pipe/pattern.h"

bool forwarding_has_patterns(const struct forwarding *forwarding)
{
	return forwarding->connect_patterns && forwarding->connect_patterns[0];
}

bool forwarding_get_next_pattern(const struct forwarding *forwarding, size_t *offset,
				 struct connect_pattern *pattern)
{
	const char *text = forwarding->connect_patterns;

	if (!forwarding_has_patterns(forwarding) || (*offset > 0 && text[*offset - 1] == '\0'))
		return false;
	size_t size =
		(size_t)(strchrnul(text + *offset, CONNECT_PATTERN_SEPARATOR) - text) - *offset + 1;

	strlcpy(pattern->text, text + *offset, MIN(size, sizeof(pattern->text)));
	*offset += size;
	return true;
}

bool forwarding_matches_name(const struct forwarding *forwarding, const char *name)
{
	struct connect_pattern pattern;

	for (size_t offset = 0; forwarding_get_next_pattern(forwarding, &offset, &pattern);)
		if (pattern_matches(pattern.text, name))
			return true;
	return false;
}
