"""A pandas frame with nulls and categories trains a torch model, and predictions join it again."""

import pandas as pd
import torch
from sklearn.datasets import load_diabetes

from bridgecore import LossError, convert

# Real measurements, with gaps put in and types as a database would give them.
frame = load_diabetes(as_frame=True, scaled=False).frame.sample(frac=1, random_state=0)
frame["age"] = frame["age"].astype("Int64").mask(frame.index % 11 == 0)
frame["bp"] = frame["bp"].mask(frame.index % 7 == 0)
frame["sex"] = pd.Categorical(frame["sex"].map({1: "one", 2: "two"}).mask(frame.index % 13 == 0))
train, test = frame[:340], frame[340:]
numeric = frame.columns.drop(["sex", "target"])

try:
    convert(train["age"], "torch")
except LossError as error:
    print(error)

medians = train[numeric].median().to_dict()
unknown = len(frame["sex"].cat.categories)


def tensors(rows):
    return (
        convert(rows[numeric], "torch", dtype="float32", fill=medians),
        convert(rows["sex"], "torch", fill=unknown),
    )


torch.manual_seed(0)
x, sex = tensors(train)
y = convert(train["target"], "torch", dtype="float32")
linear, offsets = torch.nn.Linear(len(numeric), 1), torch.nn.Embedding(unknown + 1, 1)


def predict(features, codes):
    scaled = linear((features - x.mean(0)) / x.std(0)) + offsets(codes)
    return scaled.squeeze(1) * y.std() + y.mean()


optimizer = torch.optim.Adam([*linear.parameters(), *offsets.parameters()], lr=0.05)
for _ in range(300):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(predict(x, sex), y).backward()
    optimizer.step()

# like= gives the result the shuffled index, so pandas lines each prediction up with its patient.
predicted = convert(predict(*tensors(test)), like=test["target"])
score = 1 - ((predicted - test["target"]) ** 2).mean() / test["target"].var(ddof=0)
print(f"R² on unseen patients: {score:.2f}")
