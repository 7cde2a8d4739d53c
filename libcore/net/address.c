#include "net/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/file_system.h"

static const char SYNTAX[] = "an address is PORT, HOST:PORT, [IPV6]:PORT, or a path with a /";

static struct error *parse_port(const char *text, struct address *address)
{
	uint64_t port;

	if (!units_parse_count(text, &port))
		return error_create(ERROR_INVALID, SYNTAX);
	if (port < 1 || port > UINT16_MAX)
		return error_create(ERROR_INVALID, "a port is a number from 1 to 65535");
	address->port = (uint16_t)port;
	return nullptr;
}

struct error *address_parse(const char *text, struct address *address)
{
	const char *colon = strrchr(text, ':');

	*address = (struct address){ .kind = ADDRESS_LOOPBACK };
	if (strstr(text, "://"))
		return error_create(ERROR_INVALID, "an address is not a URL: give HOST:PORT");
	if (strchr(text, '/')) {
		address->kind = ADDRESS_UNIX;
		if (strlcpy(address->host, text, sizeof(address->host)) >=
		    sizeof((struct sockaddr_un){}.sun_path))
			return error_create(ERROR_INVALID, "a socket path has at most 107 bytes");
		return file_system_check_tilde(text);
	}
	if (!colon)
		return parse_port(text, address);

	bool is_bracketed = text[0] == '[' && colon - text >= 2 && colon[-1] == ']';
	size_t length = (size_t)(colon - text) - (is_bracketed ? 2 : 0);

	if (length == 0)
		return error_create(ERROR_INVALID, "the host is missing: a bare PORT is loopback, "
						   "and 0.0.0.0:PORT every interface");
	if (length > MAX_HOST_LENGTH)
		return error_create(ERROR_INVALID, SYNTAX);
	if (strchr(text, '@'))
		return error_create(
			ERROR_INVALID,
			"an address has no user: give HOST:PORT, or go through ssh with --via");
	memcpy(address->host, text + is_bracketed, length);
	if (strpbrk(address->host, is_bracketed ? "[]" : ":[]"))
		return error_create(ERROR_INVALID, SYNTAX);
	address->kind = is_bracketed || inet_pton(AF_INET, address->host, &(struct in_addr){}) == 1
				? ADDRESS_NUMERIC
				: ADDRESS_HOSTNAME;
	return parse_port(colon + 1, address);
}

struct address address_from_text(const char *text)
{
	struct address address;

	free(address_parse(text, &address));
	return address;
}

static void add_unique_address(struct address_list *list, const struct sockaddr *address,
			       socklen_t size)
{
	struct socket_address entry = { .size = size };

	memcpy(&entry.storage, address, MIN(size, sizeof(entry.storage)));
	for (size_t i = 0; i < list->count; i++)
		if (list->items[i].size == size && memcmp(&list->items[i].any, address, size) == 0)
			return;
	ARRAY_APPEND(list->items, list->count, entry);
}

static struct error *resolve_host(const struct address *address, struct address_list *list)
{
	struct addrinfo *results;
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	char port[sizeof("65535")];

	if (address->kind == ADDRESS_NUMERIC)
		hints.ai_flags |= AI_NUMERICHOST;
	snprintf(port, sizeof(port), "%u", address->port);
	int error = getaddrinfo(address->host, port, &hints, &results);

	if (error)
		return error_create(ERROR_SYSTEM, "%s",
				    error == EAI_SYSTEM ? strerror(errno) : gai_strerror(error));
	for (const struct addrinfo *entry = results; entry; entry = entry->ai_next)
		add_unique_address(list, entry->ai_addr, entry->ai_addrlen);
	freeaddrinfo(results);
	return nullptr;
}

struct error *address_resolve(const struct address *address, struct address_list *list)
{
	*list = (struct address_list){};
	if (address->kind == ADDRESS_UNIX || address->kind == ADDRESS_ABSTRACT) {
		struct sockaddr_un unix_address = { .sun_family = AF_UNIX };
		size_t name_offset = address->kind == ADDRESS_ABSTRACT; /* after a NUL */

		strlcpy(unix_address.sun_path + name_offset, address->host,
			sizeof(unix_address.sun_path) - name_offset);
		add_unique_address(list, (struct sockaddr *)&unix_address,
				   (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
					       strlen(address->host)));
	} else if (address->kind == ADDRESS_LOOPBACK) {
		in_port_t port = htons(address->port);
		struct sockaddr_in v4 = { AF_INET, port, .sin_addr = { htonl(INADDR_LOOPBACK) } };
		struct sockaddr_in6 v6 = { AF_INET6, port, .sin6_addr = IN6ADDR_LOOPBACK_INIT };

		add_unique_address(list, (struct sockaddr *)&v4, sizeof(v4));
		add_unique_address(list, (struct sockaddr *)&v6, sizeof(v6));
	} else {
		return resolve_host(address, list);
	}
	return nullptr;
}

struct address_text address_format(const struct address *address)
{
	struct address_text out;

	if (address->kind == ADDRESS_UNIX || address->kind == ADDRESS_ABSTRACT)
		strlcpy(out.text, address->host, sizeof(out.text));
	else if (strchr(address->host, ':'))
		snprintf(out.text, sizeof(out.text), "[%s]:%u", address->host, address->port);
	else
		snprintf(out.text, sizeof(out.text), "%s:%u",
			 address->kind == ADDRESS_LOOPBACK ? "localhost" : address->host,
			 address->port);
	return out;
}

uint16_t socket_address_get_port(const struct socket_address *address)
{
	return ntohs(address->any.sa_family == AF_INET6 ? address->v6.sin6_port
							: address->v4.sin_port);
}

struct address_text socket_address_format(const struct socket_address *address)
{
	struct address numeric = { .kind = ADDRESS_NUMERIC,
				   .port = socket_address_get_port(address) };

	if (address->any.sa_family == AF_UNIX ||
	    getnameinfo(&address->any, address->size, numeric.host, sizeof(numeric.host), nullptr,
			0, NI_NUMERICHOST) != 0)
		return (struct address_text){ "a local socket" };
	return address_format(&numeric);
}

bool socket_address_is_local(const struct socket_address *address)
{
	const struct in6_addr *ipv6 = &address->v6.sin6_addr;

	if (address->any.sa_family == AF_INET)
		return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(ipv6))
		return ntohl(ipv6->s6_addr32[3]) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	return address->any.sa_family == AF_UNIX || IN6_IS_ADDR_LOOPBACK(ipv6);
}
