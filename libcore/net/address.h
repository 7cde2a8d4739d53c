/* Stream socket addresses. ADDR is a port on loopback, HOST:PORT, [IPV6]:PORT, or a path. */
#pragma once

#include <netdb.h>
#include <stdint.h>
#include <sys/socket.h>

#include "base/error.h"

constexpr size_t MAX_HOST_LENGTH = 255;

enum address_kind {
	ADDRESS_LOOPBACK,
	ADDRESS_NUMERIC,
	ADDRESS_HOSTNAME,
	ADDRESS_UNIX,
	ADDRESS_ABSTRACT, /* a Unix socket without a file; it has no ADDR syntax */
};

struct address {
	enum address_kind kind;
	uint16_t port;
	char host[MAX_HOST_LENGTH + 1]; /* or the path */
};

struct socket_address {
	union {
		struct sockaddr_storage storage;
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	};
	socklen_t size;
};

struct address_list {
	struct socket_address *items; /* for free() */
	size_t count;
};

struct address_text {
	char text[MAX_HOST_LENGTH + sizeof("[]:65535")];
};

/* The error is ERROR_INVALID. */
[[nodiscard]] struct error *address_parse(const char *text, struct address *address);

/* `text` must have passed address_parse(). */
struct address address_from_text(const char *text);

/* On failure `list` is empty, and the error gives only the cause. Only ADDRESS_HOSTNAME blocks. */
[[nodiscard]] struct error *address_resolve(const struct address *address,
					    struct address_list *list);

/* Both return ADDR syntax, for messages. */
struct address_text address_format(const struct address *address);
struct address_text socket_address_format(const struct socket_address *address);

/* `address` must be IPv4 or IPv6. */
uint16_t socket_address_get_port(const struct socket_address *address);

/* Whether `address` is a loopback address or a Unix socket. */
bool socket_address_is_local(const struct socket_address *address);
