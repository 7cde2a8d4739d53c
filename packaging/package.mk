# make dist and make deb.

PACKAGE_DIRECTORY ?= $(BUILD)
RELEASE = vpipe-$(VERSION)

.PHONY: dist deb

dist: | $(AFTER_DEPS)
	@test -e .git || { echo 'make dist needs a git checkout' >&2; exit 1; }
	@mkdir -p $(PACKAGE_DIRECTORY)
	git ls-files -z | tar --create --gzip --file $(PACKAGE_DIRECTORY)/$(RELEASE).tar.gz \
		--owner 0 --group 0 --numeric-owner --transform 's,^,$(RELEASE)/,S' --null --files-from -

deb: all
	rm -rf $(BUILD)/deb
	$(MAKE) -s -o all install DESTDIR=$(BUILD)/deb/debian/vpipe PREFIX=/usr \
		ZSH_COMPLETIONS=/usr/share/zsh/vendor-completions >/dev/null
	DHT=$(DHT) packaging/build-deb $(BUILD)/deb $(VERSION) $(PACKAGE_DIRECTORY)
