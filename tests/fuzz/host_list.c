/* Fuzzes host patterns. The names must be safe arguments, and must survive folding. */
#include <string.h>

#include "base/host_list.h"
#include "base/memory.h"
#include "support/fuzz.h"

static void check_folding(const struct host_list *list)
{
	char *folded = host_list_fold_names((const char *const *)list->names, list->count);
	struct host_list expanded = {};
	struct error *error = host_list_add_patterns(&expanded, folded);

	assert(!error && expanded.count == list->count);
	char *refolded = host_list_fold_names((const char *const *)expanded.names, expanded.count);

	assert(strcmp(refolded, folded) == 0);
	host_list_clear(&expanded);
	free(refolded);
	free(folded);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	constexpr size_t MAX_FOLDED_COUNT = 1000; /* keeps each run short */
	char *text = text_copy_prefix(size > 0 ? (const char *)data : "", size);
	struct host_list list = {};
	struct error *error = host_list_add_patterns(&list, text);

	assert(list.count <= MAX_HOST_COUNT && (!error || error->code == ERROR_INVALID));
	host_list_remove_duplicates(&list);
	for (size_t i = 0; i < list.count; i++) {
		const char *name = list.names[i];

		assert(name[0] && name[0] != '-' && strlen(name) <= MAX_DESTINATION_LENGTH);
		assert(!strpbrk(name, " \t\r\n$`'\"\\;&|<>(){}[]*?!#~,"));
	}
	if (list.count <= MAX_FOLDED_COUNT)
		check_folding(&list);
	host_list_clear(&list);
	free(error);
	free(text);
	return 0;
}
