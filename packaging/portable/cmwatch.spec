# The tree is built already, and its libraries are private: nothing is to be stripped, provided or required for them.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6T0.xzdio

Name: cmwatch
Version: %{release_number}
Release: 1
Summary: Tells which RDMA connections fail, whose fault it is, and what to drain
License: See /opt/cmwatch/share/doc/cmwatch/libraries.txt
AutoReqProv: no
Requires: glibc >= 2.28, systemd

%description
The cmwatch agent and commands, with LTTng's daemons and babeltrace2, under /opt/cmwatch.

%install
cp -a %{staged}/. %{buildroot}

%post
/opt/cmwatch/libexec/installed "$([ "$1" = 1 ] || echo upgrade)"

%preun
[ "$1" != 0 ] || /opt/cmwatch/libexec/removing

%files
/opt/cmwatch
/usr/bin/cmwatch
/usr/lib/systemd/system/cmwatch-*.service
/usr/lib/sysusers.d/cmwatch.conf
