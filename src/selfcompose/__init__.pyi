from .core.composition import SelfComposing as SelfComposing
from .core.errors import ConvergenceError as ConvergenceError
from .core.errors import InputError as InputError
from .core.errors import SelfComposeError as SelfComposeError
from .darcy.solving import solve as solve
from .generation import generate as generate
from .loading import load as load
from .loading import save as save
from .operators.data.inspection import inspect as inspect
from .operators.evaluation import evaluate as evaluate
from .operators.exporting import export as export
from .operators.fitting import fit as fit
from .operators.operator import Estimate as Estimate
from .operators.operator import Operator as Operator
from .operators.prediction import predict as predict
from .operators.registry import build as build
from .paper.driver import reproduce as reproduce
from .ultrasound.calibration import calibrate as calibrate
from .ultrasound.finetuning import finetune as finetune
from .ultrasound.inversion.driver import invert as invert
from .ultrasound.simulation import simulate as simulate

__version__: str
