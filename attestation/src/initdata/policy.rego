# Kata's agent asks this policy about each request of the host. It admits one pod: the guest's own pause
# container, and the container that `function`, at the end, describes. What it does not name is denied.
package agent_policy

import future.keywords.every
import future.keywords.if
import future.keywords.in

default AllowRequestsFailingPolicy := false

# Starting, watching and ending the pod. None of these reads or changes what runs.
default DestroySandboxRequest := true
default GetOOMEventRequest := true
default GuestDetailsRequest := true
default OnlineCPUMemRequest := true
default RemoveContainerRequest := true
default RemoveStaleVirtiofsShareMountsRequest := true
default SignalProcessRequest := true
default StartContainerRequest := true
default StatsContainerRequest := true
default WaitProcessRequest := true

# Allowed only by the rules below.
default AddARPNeighborsRequest := false
default CopyFileRequest := false
default CreateContainerRequest := false
default CreateSandboxRequest := false
default UpdateInterfaceRequest := false
default UpdateRoutesRequest := false

# Named so that the host is told "blocked by policy". Any other request fails for want of a rule.
default AddSwapPathRequest := false
default AddSwapRequest := false
default CloseStdinRequest := false
default ExecProcessRequest := false
default GetDiagnosticDataRequest := false
default ReadStreamRequest := false
default ReseedRandomDevRequest := false
default SetGuestDateTimeRequest := false
default SetIPTablesRequest := false
default SetPolicyRequest := false
default UpdateContainerRequest := false
default UpdateEphemeralMountsRequest := false
default WriteStreamRequest := false

CreateSandboxRequest if {
	input.guest_hook_path == ""
	input.kernel_modules == []
	input.sandbox_pidns == false
	every storage in input.storages {
		storage.driver == "ephemeral"
		storage.driver_options == []
		storage.fstype == "tmpfs"
		storage.source == "shm"
		storage.mount_point == shared_memory
		every option in storage.options {
			regex.match(`^(noexec|nosuid|nodev|mode=1777|size=[0-9]+)$`, option)
		}
	}
}

# Calls pass from the handler to the function on loopback, so that stays out of the host's hands.
UpdateInterfaceRequest if {
	input.interface.name != "lo"

	# No flag, or NOARP.
	input.interface.raw_flags in {0, 128}
	input.interface.hwAddr != "00:00:00:00:00:00"
	every assigned in input.interface.IPAddresses {
		is_outside(assigned.address)
	}
}

UpdateRoutesRequest if {
	every route in input.routes.Routes {
		route.device != "lo"
		is_outside(route.dest)
		is_outside(route.source)
	}
}

AddARPNeighborsRequest if {
	every neighbor in input.neighbors.ARPNeighbors {
		neighbor.device != "lo"
		is_outside(neighbor.toIPAddress.address)
	}
}

is_outside(text) if regex.match(`^(127\.|[0:]+:0*1(/|$))`, text) == false

# The only files that the host may fill, by where they are mounted.
host_files := {
	"/dev/termination-log": "termination-log",
	"/etc/hostname": "hostname",
	"/etc/hosts": "hosts",
	"/etc/resolv.conf": "resolv\\.conf",
}

is_host_file(path, container, name) if {
	folder := "^/run/kata-containers/shared/containers/(passthrough/)?"
	regex.match(concat("", [folder, container, "-[0-9a-z]{16}-", name, "$"]), path)
}

CopyFileRequest if {
	input.file_type == "Regular"
	some name in host_files
	is_host_file(input.path, "[0-9a-f]{64}", name)
}

CreateContainerRequest if {
	is_plain_container
	is_of_type("sandbox")
	input.OCI.Process.Args == ["/pause"]
}

CreateContainerRequest if {
	is_plain_container
	is_of_type("container")

	# The agent pulls what the storage names. The annotation with the image's name is only a label.
	input.storages[0].source == function.image
	input.OCI.Process.Args == function.command
	input.OCI.Process.Cwd == function.folder
	input.OCI.Process.User.UID == 0
	input.OCI.Process.User.GID == 0

	# Leaving a variable out changes a function as much as adding one does.
	every variable in function.environment {
		variable in input.OCI.Process.Env
	}
	every variable in input.OCI.Process.Env {
		is_allowed_variable(variable)
	}
}

is_allowed_variable(variable) if variable in function.environment

is_allowed_variable(variable) if regex.match(`^HOSTNAME=[0-9a-z-]{1,63}$`, variable)

# The kubelet adds these to every container.
is_allowed_variable(variable) if {
	regex.match(`^KUBERNETES_(SERVICE_(HOST|PORT(_HTTPS)?)|PORT(_[0-9]+_TCP(_PROTO|_PORT|_ADDR)?)?)=(tcp(://)?)?[0-9a-f.:\[\]]*$`, variable)
}

# The agent takes the pause image from its own, measured, file system if the pull's metadata says
# "sandbox", and that image's command if the annotations do. So the two must agree.
is_of_type(kind) if {
	count(input.storages[0].driver_options) == 1
	option := input.storages[0].driver_options[0]
	startswith(option, "image_guest_pull=")
	pull := json.unmarshal(trim_prefix(option, "image_guest_pull="))
	every labels in [pull.metadata, input.OCI.Annotations] {
		labels["io.kubernetes.cri.container-type"] == kind
		object.get(labels, "io.kubernetes.cri-o.ContainerType", kind) == kind
	}
}

is_plain_container if {
	regex.match(`^[0-9a-f]{64}$`, input.container_id)
	input.devices == []
	input.shared_mounts == []
	input.string_user == null
	input.sandbox_pidns == false

	# With a port, the host would read the log without asking.
	[input.stdin_port, input.stdout_port, input.stderr_port] == [0, 0, 0]
	has_pulled_root
	input.OCI.Hooks == null
	every name, _ in input.OCI.Annotations {
		regex.match(`^(io\.kubernetes\.cri\.|io\.katacontainers\.(pkg\.oci|config\.hypervisor)\.|nerdctl/network-namespace$)`, name)
	}
	every mount in input.OCI.Mounts {
		is_allowed_mount(mount)
	}
	is_plain_process(input.OCI.Process)
	is_plain_linux(input.OCI.Linux)
}

has_pulled_root if {
	root := concat("", ["/run/kata-containers/", input.container_id, "/rootfs"])
	input.OCI.Root.Path == root
	count(input.storages) == 1
	input.storages[0].driver == "image_guest_pull"
	input.storages[0].fstype == "overlay"
	input.storages[0].fs_group == null
	input.storages[0].options == []
	input.storages[0].mount_point == root
}

shared_memory := "/run/kata-containers/sandbox/shm"

kernel_mounts := {
	"/dev": "tmpfs",
	"/dev/mqueue": "mqueue",
	"/dev/pts": "devpts",
	"/proc": "proc",
	"/sys": "sysfs",
	"/sys/fs/cgroup": "cgroup",
}

is_allowed_mount(mount) if {
	mount.type_ == kernel_mounts[mount.destination]
	mount.source == mount.type_
	every option in mount.options {
		regex.match(`^(ro|nosuid|noexec|nodev|relatime|strictatime|newinstance|nsdelegate|memory_recursiveprot|ptmxmode=0666|mode=(755|0620)|gid=5|size=[0-9]+k)$`, option)
	}
}

is_allowed_mount(mount) if {
	is_bind(mount)
	mount.destination == "/dev/shm"
	mount.source == shared_memory
}

is_allowed_mount(mount) if {
	is_bind(mount)
	is_host_file(mount.source, input.container_id, host_files[mount.destination])
}

is_bind(mount) if {
	mount.type_ == "bind"
	every option in mount.options {
		option in {"rbind", "rprivate", "ro", "rw", "nosuid", "nodev", "noexec"}
	}
}

# What container runtimes give by default.
capabilities := {
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD",
	"CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID",
	"CAP_SYS_CHROOT",
}

is_plain_process(process) if {
	process.Terminal == false
	process.User.Username == ""
	process.Capabilities.Ambient == []
	process.Capabilities.Inheritable == []
	every held in process.Capabilities {
		every capability in held {
			capability in capabilities
		}
	}
}

is_plain_linux(linux) if {
	# A filter can make a system call seem to succeed, such as the one that changes the function's user.
	linux.Seccomp == null
	linux.Devices == []
	linux.UIDMappings == []
	linux.GIDMappings == []
	linux.RootfsPropagation == ""
	{"Path": "", "Type": "mount"} in linux.Namespaces
	every namespace in linux.Namespaces {
		namespace.Path == ""
		namespace.Type in {"cgroup", "ipc", "mount", "pid", "uts"}
	}
	every name, _ in linux.Sysctl {
		name in {"net.ipv4.ip_unprivileged_port_start", "net.ipv4.ping_group_range"}
	}

	# Masking one of the image's files would empty it.
	every path in array.concat(linux.MaskedPaths, linux.ReadonlyPaths) {
		regex.match(`^/(proc/[a-z_-]+|sys(/[a-z0-9_]+)+)$`, path)
	}
}
