#include "net/abstract_socket.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"

struct address abstract_socket_get_address(const struct id *id)
{
	struct address address = { .kind = ADDRESS_ABSTRACT };

	snprintf(address.host, sizeof(address.host), "vpipe-%s", id_format(id).text);
	return address;
}

/* `name` is hashed because an abstract address has at most 107 bytes. */
struct address abstract_socket_get_lock_address(const char *name)
{
	struct digest_state state = digest_begin();
	struct id id;

	digest_update(state, name, strlen(name));
	struct digest digest = digest_finish(state);

	memcpy(id.bytes, digest.bytes, ID_SIZE);
	id = id_derive(&id, geteuid());
	return abstract_socket_get_address(&id);
}

int abstract_socket_connect(const struct address *address)
{
	struct address_list list;
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	free(address_resolve(address, &list)); /* it cannot fail for this kind */
	if (fd >= 0 && (connect(fd, &list.items->any, list.items->size) < 0 ||
			!abstract_socket_is_same_user(fd))) {
		close(fd);
		fd = -1;
	}
	free(list.items);
	return fd;
}

/* On failure the user id is -1, which no process has. */
static struct ucred get_peer_credentials(int fd)
{
	struct ucred credentials = { .uid = (uid_t)-1 };

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){ sizeof(credentials) });
	return credentials;
}

bool abstract_socket_is_same_user(int fd)
{
	return get_peer_credentials(fd).uid == geteuid();
}

pid_t abstract_socket_get_peer_pid(int fd)
{
	return get_peer_credentials(fd).pid;
}
