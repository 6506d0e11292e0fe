"""`gridmill web`, and Debian's Chromium to look at it with."""

import json
import shutil
import signal
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

from selenium import webdriver
from selenium.webdriver.common.by import By

from harness.waiting import eventually

_FLAGS = (
    "--headless",
    "--no-sandbox",  # Chromium has none for root.
    "--disable-gpu",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
)


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Web:
    def __init__(self, cluster, *arguments, **options):
        self._process = cluster.popen("gridmill", "web", *arguments, **options)
        self.link = self._process.stdout.readline().decode().strip()
        assert self.link, self._process.stderr.read()
        self.address, self.token = urlsplit(self.link).netloc, self.link.partition("=")[2]

    def request(self, path, body=None, **headers):
        with closing(HTTPConnection(self.address, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())

    def ask(self, question, body=None, **headers):
        return self.request(f"/{self.token}/api/{question}", body and json.dumps(body), **headers)

    def close(self):
        self._process.send_signal(signal.SIGINT)
        _, stderr = self._process.communicate(timeout=30)
        assert b"Traceback" not in stderr, stderr.decode()


class Browser:
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for flag in _FLAGS:
            options.add_argument(flag)
        # Given a driver, Selenium fetches none.
        self.driver = webdriver.Chrome(
            options, webdriver.ChromeService(shutil.which("chromedriver"))
        )

    @staticmethod
    def is_installed():
        return shutil.which("chromium") and shutil.which("chromedriver")

    def open(self, web, view=""):
        self.driver.get(f"{web.link}#/{view}")

    def emulate(self, *, width, scheme):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.innerText)"
        return self.driver.execute_script(script, selector)

    def wait_for(self, text, selector="main"):
        eventually(lambda: any(text in each for each in self.texts(selector)))

    def find(self, selector):
        return eventually(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector))[0]

    def type(self, keys):
        webdriver.ActionChains(self.driver).send_keys(keys).perform()

    def paste(self, selector, text):
        self.driver.execute_script(
            "arguments[0].focus(); arguments[0].select()", self.find(selector)
        )
        self.driver.execute_cdp_cmd("Input.insertText", {"text": text})

    def complaints(self):
        """Return the errors of scripts, and breaches of the content security policy."""
        return [each for each in self.driver.get_log("browser") if each["source"] != "network"]

    def close(self):
        self.driver.quit()
