#include "cli/host_file.h"

#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "cli/options.h"
#include "os/text_file.h"

constexpr size_t MAX_HOST_FILE_SIZE = 16 * MIB;

static struct error *parse_lines(const char *path, char *text, struct host_list *hosts)
{
	struct error *error = nullptr;

	for (size_t line_number = 1; text && !error; line_number++) {
		char *line = text_pop_line(&text);

		error = error_add_prefix(host_list_add_patterns(hosts, strsep(&line, "#")),
					 "%s:%zu", path, line_number);
	}
	return error;
}

struct error *host_file_read(const char *path, struct host_list *hosts)
{
	struct text_file file;
	struct error *error = nullptr;
	int read_errno = text_file_read(&file, path, MAX_HOST_FILE_SIZE);
	char *text = read_errno ? nullptr : text_file_decode(&file, &error);

	if (read_errno)
		error = USAGE_ERROR("cannot read the host file %s: %s", path, strerror(read_errno));
	else if (!text)
		error = error_add_prefix(error, "%s", path);
	else
		error = parse_lines(path, text, hosts);
	free(file.bytes);
	return error;
}
