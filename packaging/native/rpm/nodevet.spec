# scripts/build-packages fills this in. The tree is finished, so rpmbuild must not rework it.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global __arch_install_post %{nil}
%global _build_id_links none
%global _binary_payload @payload@
# SHA-256: a node in FIPS mode refuses MD5.
%global _binary_filedigest_algorithm 8

Name: nodevet
Version: @version@
Release: @release@
Summary: Health checks and monitoring for GPU servers
# Our own. The bundled components' licences are in /usr/share/licenses/nodevet.
License: Apache-2.0
Packager: @maintainer@
# The private libraries must not be offered to other packages.
AutoReqProv: no
Requires: glibc >= @glibc@
Requires: libstdc++.so.6()(64bit)
Suggests: ipmitool

%description
Tells whether a GPU server is fit for the next job and, if not, which part is
at fault, on what evidence, and what to do. It brings its own Python.

%install
mkdir -p "%{buildroot}"
cp -a "$NODEVET_TREE/." "%{buildroot}"
cd "%{buildroot}/usr/share"
mv zsh/vendor-completions zsh/site-functions
mkdir -p licenses/nodevet
mv doc/nodevet/copyright licenses/nodevet

%posttrans
# Starts nothing. An agent that is running moves to the new version.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl try-restart nodevet.service || :
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now nodevet.service || :
fi

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%files
%defattr(-,root,root,-)
%dir /etc/nodevet
%config(noreplace) /etc/nodevet/config.toml
/usr/bin/nodevet
/usr/lib/nodevet
/usr/lib/systemd/system/nodevet.service
/usr/share/nodevet
/usr/share/bash-completion/completions/nodevet
/usr/share/fish/vendor_completions.d/nodevet.fish
/usr/share/zsh/site-functions/_nodevet
/usr/share/man/man1/nodevet.1.gz
%doc /usr/share/doc/nodevet
%license /usr/share/licenses/nodevet
