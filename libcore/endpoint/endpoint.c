#include "endpoint/endpoint.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/file_system.h"
#include "pipe/info.h"
#include "pipe/pattern.h"

/* Returns the first "=", unless a "/" precedes it or `operand` starts with "exec:". */
static const char *find_equals(const char *operand)
{
	const char *found = strpbrk(operand, "=/");

	return found && *found == '=' && !text_skip_prefix(operand, "exec:") ? found : nullptr;
}

static void classify_endpoint(const char *text, struct endpoint *endpoint)
{
	static const char *const prefixes[] = { [ENDPOINT_EXEC] = "exec:",
						[ENDPOINT_LISTEN] = "listen:",
						[ENDPOINT_CONNECT] = "connect:" };

	endpoint->kind = strcmp(text, "-") == 0 ? ENDPOINT_STDIO : ENDPOINT_PATH;
	endpoint->text = text;
	for (enum endpoint_kind kind = ENDPOINT_EXEC; kind <= ENDPOINT_CONNECT; kind++) {
		if (text_skip_prefix(text, prefixes[kind])) {
			endpoint->kind = kind;
			endpoint->text = text + strlen(prefixes[kind]);
		}
	}
}

enum endpoint_kind endpoint_classify_operand(const char *operand)
{
	const char *equals = find_equals(operand);
	struct endpoint endpoint;

	classify_endpoint(equals ? equals + 1 : operand, &endpoint);
	return endpoint.kind;
}

struct error *endpoint_check_ambiguity(const char *operand)
{
	struct stat status;

	if (!find_equals(operand) || lstat(operand, &status) < 0)
		return nullptr;
	return error_create(ERROR_INVALID, "the operand is both NAME=SOURCE and an existing file "
					   "(prefix ./ to send the file, or choose another NAME)");
}

static struct error *validate_endpoint(const struct endpoint *endpoint)
{
	if (endpoint->kind == ENDPOINT_LISTEN || endpoint->kind == ENDPOINT_CONNECT)
		return address_parse(endpoint->text, &(struct address){});
	if (endpoint->text[0] == '\0')
		return error_create(ERROR_INVALID, "the %s is missing",
				    endpoint->kind == ENDPOINT_EXEC ? "command" : "path");
	return endpoint->kind == ENDPOINT_PATH ? file_system_check_tilde(endpoint->text) : nullptr;
}

static char *copy_basename(const char *path)
{
	size_t end = strlen(path);

	while (end > 0 && path[end - 1] == '/')
		end--;
	const char *slash = memrchr(path, '/', end);
	const char *start = slash ? slash + 1 : path;

	return text_copy_prefix(start, end - (size_t)(start - path));
}

/* A path that ends in . or .. is named after the directory that it resolves to. */
static char *derive_name(const char *path)
{
	char *name = copy_basename(path);

	if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
		return name;
	char *real_path = file_system_resolve_path(path);

	free(name);
	name = copy_basename(real_path);
	free(real_path);
	return name;
}

struct error *endpoint_parse_source(const char *operand, struct endpoint *source)
{
	const char *equals = find_equals(operand);

	classify_endpoint(equals ? equals + 1 : operand, source);
	if (equals)
		source->name = text_copy_prefix(operand, (size_t)(equals - operand));
	else
		source->name = derive_name(source->kind == ENDPOINT_STDIO ? "stdin" : operand);
	if (source->kind == ENDPOINT_CONNECT)
		return error_create(ERROR_INVALID,
				    "connect: is a sink, and requires a link (see vpipe-mux)");
	if (!equals && source->kind != ENDPOINT_PATH && source->kind != ENDPOINT_STDIO)
		return error_create(
			ERROR_INVALID,
			"this source needs a name (prefix it with NAME=, or a file with ./)");
	struct error *error = validate_endpoint(source);

	return error ? error : name_validate(source->name);
}

int endpoint_get_input_fd(const struct endpoint *source)
{
	if (source->kind == ENDPOINT_STDIO)
		return STDIN_FILENO;
	return source->kind == ENDPOINT_PATH ? descriptor_parse_path(source->text) : -1;
}

struct error *endpoint_parse_sink(const char *operand, struct endpoint *sink)
{
	const char *equals = find_equals(operand);

	sink->name = text_copy_prefix(operand, equals ? (size_t)(equals - operand) : 0);
	if (sink->name[0] == '\0')
		return error_create(ERROR_INVALID,
				    "a sink is PATTERN=SINK, with no / in PATTERN: '*'=SINK "
				    "receives every pipe, and -d DIR writes each to a file");
	if (strlen(sink->name) > MAX_PATTERN_LENGTH)
		return error_create(ERROR_LIMIT, "a PATTERN has at most 1023 bytes");
	classify_endpoint(equals + 1, sink);
	if (sink->kind == ENDPOINT_LISTEN)
		return error_create(ERROR_INVALID,
				    "listen: is a source, and requires a link (see vpipe-demux)");
	return validate_endpoint(sink);
}
