#include "support/test_principal.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct principal *test_principal_create(const char *name, const char *rights)
{
	struct principal *principal = principal_create(name);
	char *words = text_copy(rights), *remainder = words;

	while (remainder) {
		struct error *error = principal_add_right(principal, strsep(&remainder, " "));

		assert(!error);
	}
	free(words);
	return principal;
}
