/* Parses the operands that name a source or a sink: [NAME=]SOURCE and PATTERN=SINK. */
#pragma once

#include "base/error.h"
#include "net/address.h"

enum endpoint_kind {
	ENDPOINT_STDIO, /* "-" */
	ENDPOINT_PATH,
	ENDPOINT_EXEC,
	ENDPOINT_LISTEN,
	ENDPOINT_CONNECT,
};

struct endpoint {
	char *name;       /* or pattern */
	const char *text; /* points into the operand, after any prefix */
	enum endpoint_kind kind;
};

/* Returns the kind of the source or sink that `operand` names, which need not be valid. */
enum endpoint_kind endpoint_classify_operand(const char *operand);

/*
 * Fails if `operand` has a name and is also an existing file: if it came from a shell glob, a
 * file's name would choose what is read, executed or connected to.
 */
[[nodiscard]] struct error *endpoint_check_ambiguity(const char *operand);

/* The caller frees the `name` of the endpoint, even after a failure. */
[[nodiscard]] struct error *endpoint_parse_source(const char *operand, struct endpoint *source);
[[nodiscard]] struct error *endpoint_parse_sink(const char *operand, struct endpoint *sink);

/* Returns the inherited descriptor that `source` names, or -1. */
int endpoint_get_input_fd(const struct endpoint *source);
