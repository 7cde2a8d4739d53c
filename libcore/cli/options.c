#include "cli/options.h"

#include <string.h>

#include "base/memory.h"
#include "os/file_system.h"

const char *program_get_name(enum program_id program)
{
	static const char *const names[] = {
		[PROGRAM_MUX] = "vpipe-mux",       [PROGRAM_DEMUX] = "vpipe-demux",
		[PROGRAM_SEND] = "mcast-send",     [PROGRAM_RECV] = "mcast-recv",
		[PROGRAM_RELAY] = "chan-relay",    [PROGRAM_DUMP] = "vpipe-dump",
		[PROGRAM_FANOUT] = "vpipe-fanout",
	};

	return names[program];
}

void string_list_append(struct string_list *list, const char *string)
{
	ARRAY_APPEND_DOUBLING(list->strings, list->count, string);
}

static int compare_strings(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char *string_list_find_duplicate(struct string_list *list)
{
	if (list->count > 1)
		qsort(list->strings, list->count, sizeof(*list->strings), compare_strings);
	for (size_t i = 1; i < list->count; i++)
		if (strcmp(list->strings[i - 1], list->strings[i]) == 0)
			return list->strings[i];
	return nullptr;
}

void options_clear(struct options *options)
{
	free(options->operands.strings);
	free(options->best_effort_patterns.strings);
	free(options->command_fds.strings);
	free(options->groups.strings);
	free(options->bootstrap_addresses.strings);
	free(options->fanout.host_patterns.strings);
	free(options->fanout.host_files.strings);
	free(options->kind_rules);
	free(options->links);
}

size_t options_count_links(const struct options *options, enum link_spec_kind kind)
{
	size_t link_count = 0;

	for (size_t i = 0; i < options->link_count; i++)
		link_count += options->links[i].kind == kind;
	return link_count;
}

bool options_has_link(const struct options *options, enum link_spec_kind kind)
{
	return options_count_links(options, kind) > 0;
}

bool options_has_outgoing_link(const struct options *options)
{
	return options_has_link(options, LINK_CONNECT) || options_has_link(options, LINK_VIA);
}

/* For a file that does not exist yet. */
static bool is_same_real_path(const char *path, const char *other_path)
{
	char *real_path = file_system_resolve_path(path),
	     *other_real_path = file_system_resolve_path(other_path);
	bool is_same = strcmp(real_path, other_real_path) == 0;

	free(real_path);
	free(other_real_path);
	return is_same;
}

static bool is_same_file(const char *path, const char *other_path)
{
	struct stat status, other_status;

	if (stat(path, &status) < 0)
		return is_same_real_path(path, other_path);
	return S_ISREG(status.st_mode) && stat(other_path, &other_status) == 0 &&
	       file_system_is_same_file(&status, &other_status);
}

struct error *options_check_path_conflict(const struct options *options, const char *path)
{
	const struct {
		const char *option, *path;
	} outputs[] = {
		{ "--report", options->report_path },
		{ "--trace", options->trace_path },
		{ "--svg", options->dump.svg_path },
	};

	for (size_t i = 0; i < COUNT_OF(outputs); i++)
		if (outputs[i].path && is_same_file(outputs[i].path, path))
			return USAGE_ERROR("%s %s would overwrite a source, sink or key file "
					   "(choose another path)",
					   outputs[i].option, outputs[i].path);
	return nullptr;
}
