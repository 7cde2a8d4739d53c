# Everything that is built goes under $(BUILD). README.md describes the targets.

VERSION = 0.2.0

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
DOCDIR = $(DATADIR)/doc/vpipe
BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
INSTALL ?= install

# Debian's packages: to build, for three goals, to run the tests, and to lint and fuzz.
DEBIAN_BUILD = gcc $(filter clang-%,$(CC)) libc6-dev pkg-config libarchive-dev libbsd-dev libev-dev \
	libisal-dev libjansson-dev libpcap-dev libssl-dev uuid-dev zlib1g-dev
DEBIAN_demo = jq
DEBIAN_deb = dpkg-dev
DEBIAN_dist = git
DEBIAN_CHECK = $(DEBIAN_demo) $(DEBIAN_deb) $(DEBIAN_dist) \
	acl attr bats bats-assert bats-support libcmocka-dev ethtool graphviz iproute2 nftables \
	e2fsprogs exfat-fuse exfatprogs fuse3 libfuse3-dev mount \
	openssh-client openssh-server openssl procps socat tcpdump time tmux \
	clustershell pdsh tcsh
DEBIAN_LINT = clang-22 clang-format-22 clang-tidy-22 libclang-rt-22-dev groff-base mandoc shellcheck

PACKAGES = libbsd-overlay libisal zlib libssl libcrypto uuid jansson libpcap
WARNINGS = -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wmissing-prototypes -Wstrict-prototypes

PROJECT_CPPFLAGS = -Ilibcore -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DVPIPE_VERSION='"$(VERSION)"' \
	$(shell $(PKG_CONFIG) --silence-errors --cflags $(PACKAGES))
PROJECT_CFLAGS = -std=gnu23 -pthread -fstack-protector-strong $(WARNINGS)
# Each library costs start-up time, so a program is linked only to those that it calls.
PROJECT_LDFLAGS = -Wl,--as-needed -Wl,-z,relro
LIBRARIES = $(shell $(PKG_CONFIG) --silence-errors --libs $(PACKAGES)) -lev -lm

# DHT=no builds chan-relay without OpenDHT, and so without --dht.
ifeq ($(DHT),no)
EXCLUDED_SOURCES = libcore/transport/dht.c
else
EXCLUDED_SOURCES = libcore/transport/dht_stub.c
DEBIAN_BUILD += libopendht-c-dev
endif

COMPILE = $(CC) $(PROJECT_CPPFLAGS) $(CPPFLAGS) $(PROJECT_CFLAGS) $(CFLAGS) -MMD -MP
LINK = $(CC) $(PROJECT_CFLAGS) $(CFLAGS) $(PROJECT_LDFLAGS) $(LDFLAGS)

CORE = $(BUILD)/libcore.a
CORE_OBJECTS = $(patsubst %.c,$(BUILD)/%.o,$(filter-out $(EXCLUDED_SOURCES),$(wildcard libcore/*/*.c)))
PROGRAMS = $(patsubst cmd/%.c,$(BUILD)/bin/%,$(wildcard cmd/*.c))
MANUALS = $(wildcard man/*.[1-8])

# So that `make -j deps check` installs before it builds.
AFTER_DEPS = $(filter deps deps-%,$(MAKECMDGOALS))
# A make that uses every core, unless the user has chosen a number.
PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

# The search of the built-in rules for every header would take most of an up-to-date build's time.
MAKEFLAGS += --no-builtin-rules

.PHONY: all clean deps deps-lint install libraries uninstall
.SECONDARY:
.DELETE_ON_ERROR:

all: $(CORE) $(PROGRAMS)

libraries: | $(AFTER_DEPS)
	@echo '__GNUC__ __clang_major__' | $(CC) -E -P -x c - | { read -r gcc clang; \
		[ "$$gcc" -ge 16 ] || [ "$$clang" -ge 22 ]; } 2>/dev/null || { \
		echo '$(CC) is too old: vpipe needs GCC 16 or clang 22 (make deps all CC=clang-22)' >&2; \
		exit 1; }
	@$(PKG_CONFIG) --exists --print-errors --short-errors $(PACKAGES) || { \
		echo 'A library is missing. On Debian, `make deps all` installs it.' >&2; exit 1; }

$(BUILD)/%.o: %.c Makefile | libraries
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

# This file changes only when the object list does, as with DHT=no, which rebuilds the archive.
$(BUILD)/members: libraries
	@mkdir -p $(@D); echo $(CORE_OBJECTS) | cmp -s - $@ || echo $(CORE_OBJECTS) >$@

$(CORE): $(CORE_OBJECTS) $(BUILD)/members
	rm -f $@
	$(AR) rcs $@ $(CORE_OBJECTS)

$(BUILD)/bin/%: $(BUILD)/cmd/%.o $(CORE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBRARIES) $(LDLIBS)

clean:
	rm -rf $(BUILD)

# $(call apt_install,PACKAGES) asks for root, and for the network, only if one is missing.
apt_install = @set -e; missing=; \
	for package in $(1); do \
		dpkg-query -Wf '$${Status}' $$package 2>/dev/null | grep -q 'ok installed' || \
			missing="$$missing $$package"; \
	done; \
	[ -n "$$missing" ] || exit 0; \
	apt="$$([ "$$(id -u)" = 0 ] || echo sudo) env DEBIAN_FRONTEND=noninteractive apt-get -q"; \
	$$apt update; \
	$$apt install -y --no-install-recommends $$missing

# The tests' packages, an ssh server among them, are omitted if no other goal needs them.
OTHER_GOALS = $(filter-out deps,$(MAKECMDGOALS))
RUNS_TESTS = $(if $(OTHER_GOALS),$(filter-out all install demo deb dist,$(OTHER_GOALS)),yes)

deps:
	$(call apt_install,$(DEBIAN_BUILD) \
		$(if $(RUNS_TESTS),$(DEBIAN_CHECK),$(foreach goal,$(OTHER_GOALS),$(DEBIAN_$(goal)))))

deps-lint: deps
	$(call apt_install,$(DEBIAN_LINT))

# Each is SOURCE:DESTINATION.
INSTALLED_PROGRAMS = $(foreach file,$(PROGRAMS),$(file):$(BINDIR)/$(notdir $(file)))
INSTALLED_DATA = $(foreach file,$(MANUALS),\
	$(file):$(MANDIR)/man$(subst .,,$(suffix $(file)))/$(notdir $(file)))
INSTALLED_DATA += $(foreach file,$(wildcard packaging/*.service),\
	$(file):$(DOCDIR)/$(notdir $(file)))

install_each = set -e; for pair in $(2); do \
	$(INSTALL) -v -D -m $(1) "$${pair%%:*}" "$(DESTDIR)$${pair\#*:}"; done

install: all
	@$(call install_each,755,$(INSTALLED_PROGRAMS))
	@$(call install_each,644,$(INSTALLED_DATA))

uninstall:
	@for pair in $(INSTALLED_PROGRAMS) $(INSTALLED_DATA); do rm -fv "$(DESTDIR)$${pair#*:}"; done
	@[ ! -d "$(DESTDIR)$(DOCDIR)" ] || rmdir --ignore-fail-on-non-empty "$(DESTDIR)$(DOCDIR)"

include $(wildcard completions/*.mk demo/*.mk packaging/*.mk tests/*.mk)

-include $(wildcard $(BUILD)/*/*.d $(BUILD)/*/*/*.d $(BUILD)/*/*/*/*.d)
