/*
 * Tells the user if ssh's ControlMaster puts all connections of -P on one TCP connection. The
 * master is not bypassed: it may be there because each login needs a password or a second factor.
 */
#pragma once

#include "transport/transport_context.h"

struct ssh_master_checker *ssh_master_checker_create(struct transport_context *context);

/* Terminates the checks in progress. */
void ssh_master_checker_destroy(struct ssh_master_checker *checker);

/* Checks the --via `command` in the background, unless an earlier call has. */
void ssh_master_checker_add_command(struct ssh_master_checker *checker, const char *command);
