#include "net/peer_user.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "net/address.h"
#include "net/netlink.h"

struct socket_ends {
	struct socket_address local, peer;
};

/* Returns 0 or an errno. */
static int get_socket_ends(int fd, struct socket_ends *ends)
{
	ends->local = ends->peer = (struct socket_address){ .size = sizeof(ends->peer.storage) };
	if (getsockname(fd, &ends->local.any, &ends->local.size) < 0 ||
	    getpeername(fd, &ends->peer.any, &ends->peer.size) < 0)
		return errno;
	return 0;
}

static void copy_ip_address(__be32 out[static 4], const struct socket_address *address)
{
	if (address->any.sa_family == AF_INET6)
		memcpy(out, &address->v6.sin6_addr, sizeof(struct in6_addr));
	else
		out[0] = address->v4.sin_addr.s_addr;
}

/*
 * Looks up the TCP socket at `ends->peer` that is connected to `local_port` of
 * `ends->local` or, if there is none, the one that listens there. The kernel resolves
 * IPv4-mapped addresses. Returns 0 or an errno.
 */
static int find_tcp_socket(const struct socket_ends *ends, uint16_t local_port,
			   struct inet_diag_msg *found)
{
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 body;
	} request = {
		.header = { .nlmsg_len = sizeof(request),
			    .nlmsg_type = SOCK_DIAG_BY_FAMILY,
			    .nlmsg_flags = NLM_F_REQUEST },
		.body = { .sdiag_family = (uint8_t)ends->peer.any.sa_family,
			  .sdiag_protocol = IPPROTO_TCP,
			  .id = { .idiag_sport = htons(socket_address_get_port(&ends->peer)),
				  .idiag_dport = htons(local_port),
				  .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } } },
	};
	/* The attributes that follow the body are not needed, and recv() discards them. */
	struct {
		struct nlmsghdr header;
		struct inet_diag_msg socket;
	} response = {};

	copy_ip_address(request.body.id.idiag_src, &ends->peer);
	copy_ip_address(request.body.id.idiag_dst, &ends->local);
	int error = netlink_query_kernel(NETLINK_SOCK_DIAG, &request.header, &response.header,
					 sizeof(response));

	*found = response.socket;
	return error;
}

/* A socket that no process has open may be reported with uid 0, which does not mean root. */
static bool has_known_uid(const struct inet_diag_msg *socket)
{
	return socket->idiag_inode != 0 || socket->idiag_uid != 0;
}

/* Looks up the other end of the connection. Returns 0 or an errno. */
static int find_peer_socket(const struct socket_ends *ends, struct inet_diag_msg *found)
{
	int error = find_tcp_socket(ends, socket_address_get_port(&ends->local), found);

	/* After a reset, any user's listener on the peer's port would match. */
	return !error && found->idiag_state == TCP_LISTEN ? ENOTCONN : error;
}

/*
 * A connection in the accept queue belongs to its listener. That is looked up first: if the
 * connection is still queued afterwards, the listener cannot have been replaced in between.
 * Returns 0 or an errno.
 */
static int get_tcp_server_uid(const struct socket_ends *ends, uid_t *uid)
{
	struct inet_diag_msg listener = {}, server = {};
	int listener_error = find_tcp_socket(ends, 0, &listener);
	int error = find_peer_socket(ends, &server);

	*uid = server.idiag_uid;
	if (error || has_known_uid(&server))
		return error;
	if (server.idiag_state != TCP_ESTABLISHED && server.idiag_state != TCP_SYN_RECV)
		return ENOTCONN;
	*uid = listener.idiag_uid;
	return listener_error;
}

/* `lookup_error` is 0 if `uid` is valid. `peer` and `checker` name the two ends in the message. */
static struct error *check_uid(int lookup_error, uid_t uid, const char *peer, const char *checker)
{
	if (!lookup_error && (uid == 0 || uid == geteuid()))
		return nullptr;
	char *cause;

	if (!lookup_error)
		cause = text_format("the %s has uid %u", peer, uid);
	else if (lookup_error == ENOTCONN || lookup_error == ENOENT)
		cause = text_format(
			"the uid of the %s is unknown (its socket is already closed, or "
			"is in another network namespace)",
			peer);
	else
		cause = text_format("the uid of the %s is unknown (sock_diag: %s)", peer,
				    strerror(lookup_error));
	struct error *error =
		error_create(lookup_error ? ERROR_SYSTEM : ERROR_REFUSED,
			     "%s, and without a key only the %s's user (uid %u) and root are "
			     "trusted: give both ends --key FILE, or the %s --no-key",
			     cause, checker, geteuid(), checker);

	free(cause);
	return error;
}

struct error *peer_user_check_client(int fd)
{
	struct socket_ends ends;
	struct inet_diag_msg client = {};
	int lookup_error = get_socket_ends(fd, &ends);

	if (ends.local.any.sa_family == AF_UNIX)
		return nullptr;
	if (!lookup_error)
		lookup_error = find_peer_socket(&ends, &client);
	if (!lookup_error && !has_known_uid(&client))
		lookup_error = ENOTCONN;
	return check_uid(lookup_error, client.idiag_uid, "client", "listener");
}

struct error *peer_user_check_server(int fd)
{
	struct socket_ends ends;
	uid_t uid = 0;
	int lookup_error = get_socket_ends(fd, &ends);

	if (lookup_error)
		return error_create_from_errno(lookup_error, "cannot connect");
	if (!socket_address_is_local(&ends.peer))
		return nullptr;
	if (ends.peer.any.sa_family != AF_UNIX)
		lookup_error = get_tcp_server_uid(&ends, &uid);
	else if (getpeereid(fd, &uid, &(gid_t){}) < 0)
		lookup_error = errno;
	return check_uid(lookup_error, uid, "listener", "client");
}
