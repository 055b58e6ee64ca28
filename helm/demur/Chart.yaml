apiVersion: v2
name: demur
description: An OpenAI-compatible gateway that makes a language model withhold what it would get wrong.
type: application
version: 0.1.0
appVersion: "0.1.0"
