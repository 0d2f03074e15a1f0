"""A real Kubernetes control plane with the real Dask operator, and the chart installed on it."""

import json
import secrets
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import requests
import yaml

from tests.services import storage
from tests.services.kubelet import run_kubelet
from tests.services.processes import answers, call, running, wait_for

CHART = Path(__file__).parents[2] / "helm" / "ogfcloud"
RELEASE = "ogfcloud"
_ETCD = "http://127.0.0.1:12379"
_CONTROLLERS = "deployment,replicaset,job,cronjob,garbagecollector,serviceaccount,namespace"


class ControlPlane:
    url = "https://127.0.0.1:16443"

    def __init__(self, folder):
        self.folder, self.admin_token = folder, secrets.token_hex(16)
        self.authority = folder / "certs" / "apiserver.crt"
        self.admin = self.kubeconfig("admin", self.admin_token, "default")
        self.access = {
            "headers": {"Authorization": f"Bearer {self.admin_token}"},
            "verify": str(self.authority),
        }
        self.pods = {}
        self._session = requests.Session()

    def api(self, method, path, body=None):
        """The answer of the core API to the administrator, which may be a failure's Status."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = self.access["headers"] | {"Content-Type": f"application/{kind}"}
        options = self.access | {"headers": headers, "json": body, "timeout": 60}
        return self._session.request(method, f"{self.url}/api/v1/{path}", **options).json()

    def token(self, namespace, account):
        path = f"namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.api("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]

    def kubeconfig(self, name, token, namespace):
        server = {"server": self.url, "certificate-authority": str(self.authority)}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        (file := self.folder / f"{name}.kubeconfig").write_text(yaml.safe_dump(config))
        return str(file)


class Namespace:
    """A namespace that enforces the `restricted` Pod Security Standard."""

    def __init__(self, plane, monkeypatch):
        self.name = f"test-{secrets.token_hex(3)}"
        self._plane, self._monkeypatch = plane, monkeypatch
        self._scope = [f"--kubeconfig={plane.admin}", f"--namespace={self.name}"]

    def install(self, **values):
        """Install or upgrade the chart with one worker. A dict in `values` updates its block.

        This process and its children then act as the chart's service account.
        """
        defaults = {
            "image": {"repository": "unused"},
            "storage": {"existingSecret": "keys", "endpoint": storage.MINIO},
            "worker": {"replicas": 1},
        }
        merged = values | {key: block | values.get(key, {}) for key, block in defaults.items()}
        self.helm("upgrade", "--install", RELEASE, CHART, "--values=-", input=json.dumps(merged))
        token = self._plane.token(self.name, RELEASE)
        self._monkeypatch.setenv("KUBECONFIG", self._plane.kubeconfig(self.name, token, self.name))

    def helm(self, *arguments, **options):
        return call("helm", *self._scope, *arguments, **options)

    def kubectl(self, *arguments):
        """Run kubectl as the administrator."""
        return call("kubectl", *self._scope, *arguments)

    def get(self, kind):
        return json.loads(self.kubectl("get", kind, "--output=json"))["items"]

    def pods(self):
        """The pods now on the node, each with its `name`, its `process` and `kill()`."""
        return [pod for pod in list(self._plane.pods.values()) if pod.namespace == self.name]

    def logs(self):
        """The output of every pod that ever started, by its name."""
        logs = self._plane.folder.glob(f"pods/{self.name}/*/log")
        return {log.parent.name: log.read_text() for log in logs}

    def wait_for_pod(self, prefix):
        """Wait until a pod whose name starts so has ended, which it must do well; give its log."""

        def ended():
            started = (pod for pod in self.pods() if pod.name.startswith(prefix) and pod.process)
            return next((pod for pod in started if pod.process.returncode is not None), None)

        pod = wait_for(ended, seconds=300)
        assert pod.process.returncode == 0, self.logs()[pod.name]
        return self.logs()[pod.name]

    def run_cronjob(self, study):
        """Run a study's CronJob now, and return its log."""
        name = f"now-{secrets.token_hex(3)}"
        self.kubectl("create", "job", name, f"--from=cronjob/{RELEASE}-{study}")
        return self.wait_for_pod(name)

    def wait_for_no_cluster(self):
        def running_dask():
            return [
                pod for pod in self.pods() if "-scheduler-" in pod.name or "-worker-" in pod.name
            ]

        wait_for(lambda: not running_dask() and not self.get("daskclusters"))


def move_to_bucket(folder, minio, bucket):
    """Upload the data beside folder/study.yaml, and return a study file that names it there."""

    def moved(value):
        if isinstance(value, dict):
            return {key: moved(part) for key, part in value.items()}
        if isinstance(value, list):
            return [moved(part) for part in value]
        if isinstance(value, str) and "." in value and (folder / value).is_file():
            minio.put_file(str(folder / value), f"{bucket}/data/{value}")
            return f"{bucket}/data/{value}"
        return value

    settings = moved(yaml.safe_load((folder / "study.yaml").read_text()))
    return yaml.safe_dump(settings, sort_keys=False)


@contextmanager
def open_namespace(plane, monkeypatch):
    namespace = Namespace(plane, monkeypatch)
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.api("POST", "namespaces", {"metadata": {"name": namespace.name, "labels": labels}})
    secret = {"metadata": {"name": "keys"}, "stringData": storage.KEYS}
    plane.api("POST", f"namespaces/{namespace.name}/secrets", secret)
    try:
        yield namespace
    finally:
        for name, log in namespace.logs().items():
            print(f"--- {name}\n{log[-3000:]}")  # pytest shows it after a failure
        kinds = "daskjobs,daskclusters,cronjobs,jobs,deployments,pods"
        namespace.kubectl("delete", kinds, "--all", "--wait=false")
        plane.api("DELETE", f"namespaces/{namespace.name}")
        # Every scheduler listens on the same port, so the next must wait for this one to go.
        wait_for(lambda: not namespace.pods())


@contextmanager
def run_control_plane(folder):
    plane = ControlPlane(folder)
    call("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
    (folder / "tokens.csv").write_text(f"{plane.admin_token},admin,1,system:masters\n")
    with ExitStack() as stack:

        def start(*command, **options):
            stack.enter_context(running(command, folder, name=command[0], **options))

        start(
            "etcd",
            f"--listen-client-urls={_ETCD}",
            f"--advertise-client-urls={_ETCD}",
            "--listen-peer-urls=http://127.0.0.1:12380",
            ready=lambda: answers(f"{_ETCD}/health"),
        )
        start(
            "kube-apiserver",
            f"--etcd-servers={_ETCD}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--secure-port=16443",
            "--kubelet-preferred-address-types=InternalIP",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            f"--service-account-issuer={plane.url}",
            "--service-cluster-ip-range=10.0.0.0/24",
            ready=lambda: answers(f"{plane.url}/readyz", **plane.access),
        )
        # Before the controllers, whose garbage collector is slow to notice new kinds.
        operator = _install_operator(plane)
        start(
            "kube-controller-manager",
            f"--kubeconfig={plane.admin}",
            "--secure-port=0",
            "--leader-elect=false",
            f"--controllers={_CONTROLLERS}",
        )
        start(
            "kube-scheduler",
            f"--kubeconfig={plane.admin}",
            "--secure-port=0",
            "--leader-elect=false",
        )
        start(
            *("kopf", "run", "--module=dask_kubernetes.operator.controller"),
            *("--all-namespaces", "--standalone"),
            env={"KUBECONFIG": operator},
        )
        plane.pods = stack.enter_context(run_kubelet(plane))
        yield plane


def _install_operator(plane):
    """Install the operator's own chart but for its pod, and return its account's kubeconfig."""
    package = Path(find_spec("dask_kubernetes").origin).parent
    chart = package / "operator/deployment/helm/dask-kubernetes-operator"
    scope, name = [f"--kubeconfig={plane.admin}", "--namespace=dask-operator"], chart.name
    call("helm", *scope, "install", name, chart, "--create-namespace")
    call("kubectl", *scope, "delete", "deployment", name)
    return plane.kubeconfig("operator", plane.token("dask-operator", name), "dask-operator")
