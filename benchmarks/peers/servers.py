"""Baseline servers: ``python -m benchmarks.peers.servers [ENCODER LAYERS CLASSES] PORT``."""

import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


class PredictionRequest(BaseModel):
    texts: list[str]


def create_app(*encoder_arguments: str) -> FastAPI:
    app = FastAPI()
    if encoder_arguments:
        from benchmarks.peers.inference import create_pipeline_predictor

        classify = create_pipeline_predictor(encoder_arguments[0], int(encoder_arguments[1]), int(encoder_arguments[2]))

        @app.post("/predict")
        async def predict_on_event_loop(request: PredictionRequest) -> dict:
            return {"predictions": classify(request.texts)}

        @app.post("/threads")
        def predict_in_thread_pool(request: PredictionRequest) -> dict:
            return {"predictions": classify(request.texts)}
    else:

        @app.post("/predict")
        async def return_empty_response() -> dict:
            return {}

    @app.get("/health")
    async def get_health() -> dict:
        return {}

    return app


if __name__ == "__main__":
    settings = {"access_log": False, "proxy_headers": False, "log_level": "error"}
    uvicorn.run(create_app(*sys.argv[1:-1]), host="127.0.0.1", port=int(sys.argv[-1]), **settings)
