/*
 * Fuzzes the parsers of options, operands and addresses. The input is a list of arguments,
 * separated by newlines, and is also read as a key file.
 */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "cli/key_file.h"
#include "cli/option_parser.h"
#include "endpoint/endpoint.h"
#include "support/fuzz.h"

constexpr int MAX_ARGUMENTS = 32;

struct counting_log {
	struct log log;
	unsigned line_count;
};

static void count_line(struct log *log, const char *line)
{
	assert(!strpbrk(line, "\033\r\n"));
	CONTAINER_OF(log, struct counting_log, log)->line_count++;
}

/* A valid address survives a round trip through address_format(). */
static void check_address(const char *text)
{
	struct address address, reparsed;
	struct error *error = address_parse(text, &address);

	if (error) {
		free(error);
		return;
	}
	error = address_parse(address_format(&address).text, &reparsed);
	assert(!error &&
	       strcmp(address_format(&reparsed).text, address_format(&address).text) == 0);
}

static void check_operand(const char *text)
{
	struct endpoint source, sink;
	struct error *source_error = endpoint_parse_source(text, &source);
	struct error *sink_error = endpoint_parse_sink(text, &sink);

	assert(source_error || (name_is_valid(source.name) && source.kind != ENDPOINT_CONNECT));
	assert(sink_error || (sink.name[0] && sink.kind != ENDPOINT_LISTEN));
	free(source_error);
	free(sink_error);
	free(source.name);
	free(sink.name);
}

/* Every error is a usage error, and is logged as one line. */
static void check_options(enum program_id id, int count, char *const *arguments)
{
	struct counting_log log = { .log.write = count_line };
	char *permutable[MAX_ARGUMENTS + 1];
	struct options options;

	memcpy(permutable, arguments, sizeof(permutable));
	struct error *error = option_parser_parse_arguments(&options, id, count, permutable);

	if (error) {
		log_error(&log.log, "%s", error->message);
		assert(error->code == ERROR_INVALID && error->message[0] && log.line_count == 1);
	}
	free(error);
	options_clear(&options);
}

/* The hex digits of an accepted key occur in the file. */
static void check_key_file(const uint8_t *data, size_t size, const char *text)
{
	int fd = memfd_create("key", MFD_CLOEXEC);
	bool is_written = fchmod(fd, S_IRUSR) == 0 && write(fd, data, size) == (ssize_t)size;
	char *path = text_format("/dev/fd/%d", fd);
	char digits[2 * KEY_SIZE + 1];
	struct key key;
	struct error *error = key_file_read(path, &key);

	for (size_t i = 0; i < KEY_SIZE && !error; i++)
		snprintf(digits + 2 * i, sizeof("ff"), "%02x", key.bytes[i]);
	assert(is_written && (error || strcasestr(text, digits)));
	free(error);
	free(path);
	close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = text_copy_prefix(size > 0 ? (const char *)data : "", size), *remaining = text;
	char *arguments[MAX_ARGUMENTS + 1] = { "program" };
	int count = 1;

	check_key_file(data, size, text);
	for (; remaining && count < MAX_ARGUMENTS; count++) {
		arguments[count] = strsep(&remaining, "\n");
		check_address(arguments[count]);
		check_operand(arguments[count]);
	}
	for (unsigned id = PROGRAM_MUX; id <= PROGRAM_FANOUT; id <<= 1)
		check_options((enum program_id)id, count, arguments);
	free(text);
	return 0;
}
